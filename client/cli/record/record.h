/* SPDX-License-Identifier: MIT */
/*
 * record/ owns `pmuctl record`, the counterpart of `perf record`. options.c parses its flags, and
 * record.c moves records from the leases to a perf.data file. perf_format.c encodes that file,
 * perf_file.c writes it, and synthesize.c adds the tasks and mappings that existed beforehand.
 */
#pragma once

int record_main(const char *socket, int argc, char **argv);

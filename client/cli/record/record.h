/* SPDX-License-Identifier: MIT */
/*
 * record/ owns `pmuctl record`, the counterpart of `perf record`. options.c parses its flags, and
 * reserve.c gets the leases. record.c moves their records to writer.c, and synthesize.c adds the
 * tasks and mappings that existed beforehand. dsos.c gives each mapping its build id, and keeps the
 * binaries. perf_format.c and perf_records.c encode the file, and perf_file.c writes it.
 */
#pragma once

int record_main(const char *socket, int argc, char **argv);

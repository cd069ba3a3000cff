/* SPDX-License-Identifier: MIT */
/*
 * stat/ owns `pmuctl stat`, the counterpart of `perf stat`. options.c parses its flags, stat.c
 * drives the runs and intervals, and report.c prints every column of the output. metric.c,
 * repeat_stats.c and topology.c compute the derived figures, -r and --per-core. threads.c and
 * tracer.c serve --per-thread.
 */
#pragma once

int stat_main(const char *socket, int argc, char **argv);

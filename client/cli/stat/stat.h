/* SPDX-License-Identifier: MIT */
/*
 * stat/ owns `pmuctl stat`, the counterpart of `perf stat`. options.c parses its flags, and stat.c
 * drives the runs and intervals. printer.c takes the rows to report.c, which prints every column.
 * metric.c, repeat_stats.c and topology.c compute perf's ratios, -r and --per-core. metric_set.c
 * and metric_report.c serve -M, threads.c and tracer.c --per-thread, and detach*.c --detach.
 */
#pragma once

int stat_main(const char *socket, int argc, char **argv);

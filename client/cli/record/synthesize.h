/* SPDX-License-Identifier: MIT */
/*
 * The kernel sends no COMM or MMAP record for what existed before the lease. Like perf, we make
 * those records from /proc, with the caller's own rights, and skip what cannot be read. Their time
 * is 0, so perf sorts them first.
 */
#pragma once

#include "client/cli/record/perf_file.h"

/* Adds the process to which `task` belongs. Returns false if its mappings cannot be read. */
bool synthesize_process(struct perf_file *file, pid_t task);

void synthesize_all_processes(struct perf_file *file);

/* Adds the kernel and its modules. Returns false if their addresses are hidden from the caller. */
bool synthesize_kernel(struct perf_file *file);

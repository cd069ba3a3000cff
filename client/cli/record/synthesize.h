/* SPDX-License-Identifier: MIT */
/*
 * Names and mappings from before the lease, of which the kernel says nothing. They come from /proc,
 * with the caller's own rights; what is gone or closed to the caller is passed over. Their time is
 * 0, which perf puts before everything.
 */
#pragma once

#include "client/cli/record/perf_file.h"

/* The process that has this thread. False if its mappings are closed to the caller. */
bool synthesize_process(struct perf_file *file, pid_t task);

void synthesize_all_processes(struct perf_file *file);

/* The kernel's code and its modules'. False if their addresses are hidden from the caller. */
bool synthesize_kernel(struct perf_file *file);

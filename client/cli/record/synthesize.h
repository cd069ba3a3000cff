/* SPDX-License-Identifier: MIT */
/*
 * The kernel sends no COMM or MMAP record for what existed before the lease. Like perf, we make
 * those records from /proc, with the caller's own rights, and skip what cannot be read. Their time
 * is 0, so perf sorts them first.
 */
#pragma once

#include "client/cli/record/writer.h"

/* The choices of --synth. */
enum synth {
    SYNTH_NAMES = 1 << 0,
    SYNTH_MAPPINGS = 1 << 1,
    SYNTH_CGROUPS = 1 << 2,
    SYNTH_ALL = (1 << 3) - 1,
};

#define ANY_USER ((uid_t)-1)

/* Adds the process to which `task` belongs. Returns false if its mappings cannot be read. */
bool synthesize_process(struct writer *writer, pid_t task, unsigned what);

/* Adds the processes of `user`, and selects them in the writer. */
void synthesize_all_processes(struct writer *writer, uid_t user, unsigned what);

/* Names a command before its exec, because sampling starts before the kernel reports the name. */
void synthesize_command(struct writer *writer, pid_t pid, const char *path);

/* Adds the id and the path of every cgroup. */
void synthesize_cgroups(struct writer *writer);

/* Adds the kernel and its modules. Returns false if their addresses are hidden from the caller. */
bool synthesize_kernel(struct writer *writer);

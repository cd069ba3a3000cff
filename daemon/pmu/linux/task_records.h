/* SPDX-License-Identifier: MIT */
/* The kernel's records of forks, execs and exits, from a ring on each CPU, in order of time. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/pmu/linux/ring.h"
#include "proto/cpuset.h"

struct task_record {
    uint64_t time;
    uint32_t type; /* PERF_RECORD_FORK, _EXIT, _COMM for an exec, or _MMAP unless whole_cpus */
    pid_t process, task, parent_task;
};

/* All zero is closed. */
struct task_records {
    uint64_t starts_after; /* earlier records are skipped */
    uint64_t read_until;   /* the last read took the records up to this time */
    bool whole_cpus; /* otherwise only the tasks that have been added, and their descendants */
    struct task_ring {
        struct ring ring;
        int cpu, fd;
    } * rings;
    size_t n_rings;
    int *fds; /* of the added tasks */
    size_t n_fds;
};

/* `epoll_fd` wakes when a ring is filling up or, unless they are of whole CPUs, at each record. */
int task_records_open(struct task_records *self, const struct cpuset *cpus, bool whole_cpus,
                      int epoll_fd);
void task_records_close(struct task_records *self);
int task_records_add(struct task_records *self, pid_t task);
bool task_records_are_due(const struct task_records *self);

/* Gives all that came before the call, in an array for the caller to free. False if some were lost.
 */
bool task_records_read(struct task_records *self, struct task_record **records, size_t *n);

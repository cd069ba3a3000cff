/* SPDX-License-Identifier: MIT */
/* Reads perf's fork, exec and exit records from a ring on each CPU, in order of time. */
#pragma once

#include <sys/types.h>

#include "daemon/pmu/linux/ring.h"
#include "daemon/pmu/tasks.h"
#include "proto/cpuset.h"

struct task_record {
    uint64_t time;
    uint32_t type; /* PERF_RECORD_FORK, _EXIT, _COMM for an exec, or _MMAP unless whole_cpus */
    pid_t process, task, parent_task;
};

/* A zeroed struct is closed. */
struct task_records {
    const struct tasks *tasks;
    uint64_t starts_after; /* earlier records are skipped */
    uint64_t read_until;   /* the last read took the records up to this time */
    bool whole_cpus;       /* if false, only added tasks and their descendants are recorded */
    struct task_ring {
        struct ring ring;
        int cpu, fd;
    } * rings;
    size_t n_rings;
    int *fds; /* the events on the added tasks */
    size_t n_fds;
};

/* `tasks->fd` is readable when a ring is filling up or, without `whole_cpus`, at each record. */
int task_records_open(struct task_records *self, const struct cpuset *cpus, bool whole_cpus,
                      const struct tasks *tasks);
void task_records_close(struct task_records *self);
int task_records_add(struct task_records *self, pid_t task);
/* Returns a number that grows whenever records are read. */
uint64_t task_records_position(const struct task_records *self);

bool task_records_are_due(const struct task_records *self);

/* Gets all earlier records, in an array that the caller frees. Returns false if some were lost. */
bool task_records_read(struct task_records *self, struct task_record **records, size_t *n);

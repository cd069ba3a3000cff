/* SPDX-License-Identifier: MIT */
/*
 * Who descends from whom, from the kernel's records of forks and exits.
 *
 * It serves two needs. Debug registers change hands by being closed and opened again, which takes
 * a roster of the living tasks to open them on. And the kernel drops a task's events at a setuid
 * exec without a word: the only sign is an exit record for a task that lives on.
 *
 * A lineage watches either whole CPUs, for any number of families, or the tasks of one family,
 * which needs no privilege but misses a setuid program that exits quickly.
 */
#pragma once

#include "daemon/base/cpuset.h"
#include "daemon/base/list.h"
#include "daemon/pmu/linux/proc.h"

struct lineage;

struct family {
    struct lineage *lineage; /* NULL until it joins one */
    struct list members;
    bool inherit;
    uint64_t births;
    uint64_t escapes;
    size_t at_large; /* living tasks that have escaped */
};

/* Watches `tasks`, or whole CPUs if that is NULL. `epoll_fd` wakes when it is time to tend it. */
int lineage_new(struct lineage **lineage, const struct cpuset *cpus, const struct pid_list *tasks,
                int epoll_fd);

/* No family may be left in it. Accepts NULL. */
void lineage_free(struct lineage *lineage);

/* One that watches whole CPUs now watches these, as far as it can. */
void lineage_move(struct lineage *lineage, const struct cpuset *cpus);

/* Brings every family up to date. */
void lineage_drain(struct lineage *lineage);

/* The same, but only if a ring is filling up. Accepts NULL. */
void lineage_tend(struct lineage *lineage);

bool lineage_is_unused(const struct lineage *lineage);

/* Starts a family from threads of `process`. */
int family_join(struct family *family, struct lineage *lineage, pid_t process,
                const struct pid_list *threads, bool inherit);
void family_leave(struct family *family);

/* Grows at every call for which some task has been uncounted since the last. */
uint64_t family_escapes(struct family *family);

int family_list(const struct family *family, struct pid_list *list);

/* Forgets a task that is no longer the family's to count. */
void family_drop(struct family *family, pid_t task);

/* SPDX-License-Identifier: MIT */
/*
 * Who descends from whom, from the kernel's records of forks, execs and exits.
 *
 * Debug registers change hands by being closed and opened again, which takes a list of the living
 * tasks. An attach must know which new threads have inherited the events. And the kernel drops a
 * task's events at a setuid exec without a word: the only sign is an exit record for a task that
 * lives on.
 *
 * A lineage that watches whole CPUs serves any number of families, and sees the task's forks and
 * true exit after such a record. One that watches the tasks of one family needs no privilege. It
 * knows a setuid exec by an exit record that comes before the new program's first mapping.
 */
#pragma once

#include <stdbool.h>

#include "daemon/pmu/linux/proc.h"
#include "proto/cpuset.h"

struct task_tracker;
struct family_ref;

/* The tasks that descend from one target. */
struct family {
    struct task_tracker *tracker; /* NULL until it joins one */
    struct family_ref *ref;
    bool inherit;
    /* Called for each fork of a member, unless it is NULL. */
    void (*on_fork)(struct family *family, pid_t parent, pid_t child, uint64_t time);
    uint64_t forks;
    uint64_t losses_at_start, losses_seen, setuid_execs_seen; /* of the lineage's counts */
    size_t n_detached; /* living tasks that have lost the events */
    bool detached;     /* since family_doubts() */
};

/* `epoll_fd` wakes when it is time to tend it. */
int tracker_new(struct task_tracker **tracker, const struct cpuset *cpus, bool whole_cpus,
                int epoll_fd);

/* No family may be left in it. Accepts NULL. */
void tracker_free(struct task_tracker *tracker);

/* One that watches whole CPUs now watches these. */
void tracker_set_cpus(struct task_tracker *tracker, const struct cpuset *cpus);

/* Records may have been missed. */
void tracker_note_loss(struct task_tracker *tracker);

/* Brings every family up to date. */
void tracker_drain(struct task_tracker *tracker);

/* The same, but only if it is due. Accepts NULL. */
void tracker_drain_if_due(struct task_tracker *tracker);

bool tracker_is_unused(const struct task_tracker *tracker);

/* The family at `index` among those that have the task; NULL past the last. */
struct family *tracker_family_of(struct task_tracker *tracker, pid_t task, size_t index);

/* A family starts empty. */
int family_join(struct family *family, struct task_tracker *tracker, bool inherit);
void family_leave(struct family *family);

/* Adds a thread, with whatever it starts from now on. */
int family_add(struct family *family, pid_t process, pid_t task);

/* Forgets a task that is no longer the family's to count. */
void family_drop(struct family *family, pid_t task);

/* Why a member may have gone uncounted since the last call, as enum pmuc_gap. */
uint32_t family_take_gaps(struct family *family);

/* Adds its living tasks that have the events. */
int family_list(const struct family *family, struct pid_list *list);

/* SPDX-License-Identifier: MIT */
/*
 * Tracks which tasks descend from each target, from perf's fork, exec and exit records.
 *
 * Three things need this. Debug registers change hands by close and reopen, which takes a list of
 * the living tasks. An attach must know which new threads have inherited the events. And the kernel
 * silently detaches a task's events at a setuid exec: the only sign is an exit record for a task
 * that lives on.
 *
 * A CPU-wide tracker serves any number of families, and still sees a task's forks and true exit
 * after a setuid exec. A per-task tracker serves one family and needs no privilege. It recognises a
 * setuid exec by an exit record that comes before the new program's first mmap.
 */
#pragma once

#include "daemon/base/table.h"
#include "daemon/pmu/linux/proc.h"
#include "daemon/pmu/linux/task_records.h"
#include "proto/cpuset.h"

struct family;

/* Tasks point to a family through this struct, so a family can end without visiting its tasks. */
struct family_ref {
    struct family *family;
    size_t references;
};

struct tracked_task {
    struct table_entry by_task;
    struct table_entry by_process; /* unused for a thread-group leader */
    struct list link;              /* in `living` or `exited` */
    struct task_tracker *tracker;
    struct saved saved;
    pid_t process;
    unsigned exits; /* exit records so far; only a leader outlives its first */
    uint64_t exited_at;
    bool in_exec; /* the task has begun an exec, and has mapped nothing since */
    bool checked_proc, seems_gone;
    struct family_member {
        struct family_ref *ref;
        bool detached;
    } * families;
    size_t n_families;
};

struct task_tracker {
    struct task_records records;
    struct saved saved;
    struct table by_task, by_process;
    struct list living, exited;
    size_t n_exited, sweep_at;
    size_t n_families;
    uint64_t losses;       /* how often records were missed */
    uint64_t setuid_execs; /* setuid execs by any task since the first loss */
};

/* The tasks that descend from one target. */
struct family {
    struct task_tracker *tracker; /* NULL until family_join() */
    struct family_ref *ref;
    struct saved saved;
    bool inherit;
    /* If not NULL, this is called for each fork of a member. */
    void (*on_fork)(struct family *family, pid_t parent, pid_t child, uint64_t time);
    uint64_t forks;
    /* Snapshots of the tracker's totals. */
    uint64_t losses_at_start, losses_seen, setuid_execs_seen;
    size_t n_detached; /* living members whose events a setuid exec detached */
    bool detached;     /* a detached member has left since family_take_gaps() */
};

/* `tasks->fd` becomes readable when tracker_drain_if_due() should be called. */
int tracker_open(struct task_tracker **tracker, const struct cpuset *cpus, bool whole_cpus,
                 const struct tasks *tasks);

/* Takes over `records`. Out of memory, it closes them and returns NULL. */
struct task_tracker *tracker_new(struct task_records *records);

/* Every family must have left the tracker. Accepts NULL. */
void tracker_free(struct task_tracker *tracker);

/* Moves a CPU-wide tracker to another set of CPUs. */
void tracker_set_cpus(struct task_tracker *tracker, const struct cpuset *cpus);

/* Tells the tracker that records may have been missed. */
void tracker_note_loss(struct task_tracker *tracker);

/* Reads the rings, and brings every family up to date. */
void tracker_drain(struct task_tracker *tracker);

/* Drains only if a ring is filling up. Accepts NULL. */
void tracker_drain_if_due(struct task_tracker *tracker);

bool tracker_is_unused(const struct task_tracker *tracker);

/* Returns the task's family number `index`, or NULL past the last. */
struct family *tracker_family_of(struct task_tracker *tracker, pid_t task, size_t index);

/* Starts an empty family in the tracker. */
int family_join(struct family *family, struct task_tracker *tracker, bool inherit);
void family_leave(struct family *family);

/* Adds a thread and, if the family inherits, whatever that thread forks from now on. */
int family_add(struct family *family, pid_t process, pid_t task);

/* Removes a task that the family's lease may no longer count. */
void family_drop(struct family *family, pid_t task);

/* Returns whether the record of a member's fork may have been lost. */
bool family_may_miss_members(const struct family *family);

/* Returns why a member may have gone uncounted since the last call, as enum pmuc_gap. */
uint32_t family_take_gaps(struct family *family);

/* Adds to `list` the living members that still have the events. */
int family_list(const struct family *family, struct pid_list *list);

/* These add a living task, and put it in a family. They fail only when out of memory. */
struct tracked_task *tracked_new(struct task_tracker *tracker, pid_t process, pid_t task);
bool tracked_join(struct tracked_task *tracked, struct family_member membership);

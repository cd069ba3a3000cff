/* SPDX-License-Identifier: MIT */
/*
 * The memory that counter.c shares with counter.bpf.c. A level is a depth in the cgroup hierarchy.
 * A slot is one perf event that the programs read. Sets of slots and of levels are bit masks.
 */
#pragma once

#include "daemon/pmu/bpf_counter_reading.h"

enum {
    COUNTER_PATH_MAX = 1024, /* the limit of the kernel's cgroup tracepoints */
    COUNTER_LEVELS = 33,     /* depths at which a cgroup can be watched; the root's is 0 */
};

/* The daemon sets these before loading, so that the verifier drops dead branches. */
struct counter_constants {
    __u32 n_cpus;
    __u32 has_timed_read; /* the kernel offers bpf_perf_event_read_value() */
    struct bpf_counter_reading zero;
};

/* The key of owner_totals. An entry for cgroup 0 says that a lease wants that owner's totals. */
struct owner_key {
    __u64 cgroup;
    __u64 owner; /* BPF_TASK_OWNER() */
};

/* The programs' notification to the daemon that a cgroup was created or removed. */
struct cgroup_notice {
    __u64 id;
    __u32 depth;
    __u8 is_removed, is_watched;
    char path[COUNTER_PATH_MAX]; /* not sent for a removal */
};

struct counter_control {
    __u64 levels; /* a bit for each depth that has a watched cgroup */
    __u32 used, timed;
    __u32 subscribers[BPF_FEATURES];
    __u64 has_switch_in; /* the sched_exit_tp tracepoint is hooked */

    /* Only mkdir, rmdir and a move write these, under the kernel's lock on the hierarchy. */
    __u64 new_levels; /* depths at which counter_mkdir() has watched a cgroup */
    __u64 lost_notifications;
    __u64 moves;
};

struct counter_cpu {
    __u64 task;    /* the running task, as (tgid << 32) | tid */
    __u64 address; /* the address of its task_struct */
    __u64 unseen_switches;
    __u64 switches;     /* rq->nr_switches when a task last arrived */
    __u32 owner;        /* the task's BPF_TASK_OWNER(), with BPF_FEATURE_OWNERS */
    __u32 had_mm;       /* the task had an mm when `owner` was found */
    __u64 cgroup;       /* the id of the task's cgroup, when last checked */
    __u64 levels;       /* a bit for each depth at which `watched` is not 0 */
    __u32 on;           /* the slots that are on; the daemon writes this only between flushes */
    __u32 has_baseline; /* the slots whose last read succeeded */
    __u64 since;        /* the time of the last reads */

    /* Another CPU writes this when it has moved this CPU's running task to another cgroup. */
    struct task_move {
        __u64 at; /* the time of the move; 0 if there was none */
        __u64 task, from;
        __u64 repeated;
    } move;

    /* The switch in progress is kept here, because global BPF functions can take only scalars. */
    struct cgroup_switch {
        __u64 address, depth; /* the incoming struct cgroup's address and depth */
        __u64 interval;
        __u64 moved_at; /* the time of a move that splits the interval, or 0 */
        __u32 used, on;
        __u32 owner;                    /* whose totals get the interval too, or 0 */
        __u32 changed_from, changed_to; /* if the task's owner changed in the interval; else 0 */
        __u8 busy, measured, split_all;
    } switching;

    /* The ids of `cgroup` and its ancestors, by depth; 0 for one found not to be watched. */
    __u64 watched[COUNTER_LEVELS];
    struct counter_cpu_slot {
        __u64 count, enabled, running; /* as last read */
        struct bpf_slot_reading delta; /* the change between the last two reads */
    } slots[BPF_COUNTER_SLOTS];
} __attribute__((aligned(128)));

/* SPDX-License-Identifier: MIT */
/* The memory that meter.c shares with its BPF programs. Sets of slots and levels are bit masks. */
#pragma once

#include "daemon/pmu/bpf_counter_reading.h"

enum {
    COUNTER_PATH_MAX = 1024, /* as the kernel's tracepoints have it */
    COUNTER_LEVELS = 33,     /* depths at which a cgroup can be watched; the root's is 0 */
};

/* Fixed before loading. */
struct counter_constants {
    __u32 n_cpus;
    __u32 has_timed_read; /* the kernel offers bpf_perf_event_read_value() */
    struct bpf_counter_reading zero;
};

/* What the kernel tells of a cgroup that has been made or removed. */
struct cgroup_notice {
    __u64 id;
    __u32 depth;
    __u8 is_removed, is_watched;
    char path[COUNTER_PATH_MAX]; /* absent from a removal */
};

struct counter_control {
    __u64 levels; /* at which some cgroup is watched */
    __u32 used, timed;
    __u32 subscribers[BPF_FEATURES];
    __u64 has_switch_in; /* whether a hook runs in each task that gets the CPU */

    /* Only mkdir, rmdir and a move write these, under the kernel's lock on the hierarchy. */
    __u64 new_levels; /* at which a new cgroup has been watched */
    __u64 lost_notifications;
    __u64 moves;
};

struct counter_cpu {
    __u64 task;    /* that is running: its process id above its thread id */
    __u64 address; /* of that task */
    __u64 unseen_switches;
    __u64 switches;     /* the run queue's count, when a task last arrived */
    __u32 owner;        /* of that task, if some watch is screened */
    __u64 cgroup;       /* of that task, when it was last looked at */
    __u64 levels;       /* at which `watched` is not 0 */
    __u32 on;           /* written only during a flush, or by the broker between two */
    __u32 has_baseline; /* slots whose last read succeeded */
    __u64 since;        /* the time of those reads */

    /* Written by another CPU, which has moved the running task to another cgroup. */
    struct task_move {
        __u64 at; /* 0 if there was none */
        __u64 task, from;
        __u64 repeated;
    } move;

    /* The handover in progress. The verifier lets only numbers pass between its functions. */
    struct cgroup_switch {
        __u64 address, depth; /* of the cgroup that takes the CPU */
        __u64 interval;
        __u64 moved_at; /* 0 unless the interval must be split */
        __u32 used, on;
        __u8 busy, measured, split_all;
    } switching;

    __u64
        watched[COUNTER_LEVELS]; /* the ids of `cgroup` and its ancestors, where they are watched */
    struct counter_cpu_slot {
        __u64 count, enabled, running; /* as last read */
        struct bpf_slot_reading delta; /* in the interval that the read ended */
    } slots[BPF_COUNTER_SLOTS];
} __attribute__((aligned(128)));

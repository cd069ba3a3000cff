/* SPDX-License-Identifier: MIT */
/* The totals of one cgroup on one CPU. The BPF program and the daemon share this layout. */
#pragma once

#include <linux/types.h>

/* Encodes the user who may trace a task, so that 0 means unknown. Root-only tasks have uid 0. */
#define BPF_TASK_OWNER(uid) ((uid) + 1U)

enum {
    BPF_COUNTER_SLOTS = 32,
};

/* Optional work of the BPF programs. Each feature costs a little at every switch or mkdir. */
enum bpf_feature {
    BPF_FEATURE_OWNERS,
    BPF_FEATURE_NEW_CGROUPS,
    BPF_FEATURE_MOVES,
    BPF_FEATURES,
};

/* Times are in nanoseconds. `time` is written last and read first, so `missed` never lags it. */
struct bpf_counter_reading {
    __u64 time;
    struct bpf_slot_reading {
        __u64 count;
        __u64 missed;
    } slots[BPF_COUNTER_SLOTS];
    /* In one user's totals, the time of the cgroup's other tasks, which `time` leaves out. */
    __u64 withheld;
    /* The part of `withheld` in which a task was that user's at only one end of an interval. */
    __u64 mixed;
};

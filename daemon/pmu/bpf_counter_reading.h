/* SPDX-License-Identifier: MIT */
/* What the meter keeps for one cgroup on one CPU. The BPF program shares this layout. */
#pragma once

#include <linux/types.h>

/* Stands for the one user who could trace a task. Tasks that only root can trace have uid 0. */
#define BPF_TASK_OWNER(uid) ((uid) + 1U)

enum {
    BPF_COUNTER_SLOTS = 32,
};

/* What leases need of the meter beyond counts. Each costs a little at every switch or mkdir. */
enum bpf_feature {
    BPF_FEATURE_OWNERS,
    BPF_FEATURE_NEW_CGROUPS,
    BPF_FEATURE_MOVES,
    BPF_FEATURES,
};

/* Times are nanoseconds. `time` is written last and read first, so a loss never lags behind it. */
struct bpf_counter_reading {
    __u64 time;
    struct bpf_slot_reading {
        __u64 count;
        __u64 missed;
    } slots[BPF_COUNTER_SLOTS];
    /* These come last, so that a reading with a task's counts also has the note of its owner. */
    __u32 owner;         /* of the last task that ran: see BPF_TASK_OWNER() */
    __u32 owner_changes; /* kept only while some watch is screened */
};

/* SPDX-License-Identifier: MIT */
/* What the meter keeps for one cgroup on one CPU. The BPF program shares this layout. */
#pragma once

#include <linux/types.h>

/* Stands for the one user who could trace a task. Tasks that only root can trace have uid 0. */
#define METER_OWNER(uid) ((uid) + 1U)

enum {
    METER_SLOTS = 32,
};

/* What leases need of the meter beyond counts. Each costs a little at every switch or mkdir. */
enum meter_service {
    METER_OWNERS,
    METER_BIRTHS,
    METER_MOVES,
    METER_SERVICES,
};

/* Times are nanoseconds. `time` is written last and read first, so a loss never lags behind it. */
struct meter_reading {
    __u64 time;
    struct meter_slot_reading {
        __u64 count;
        __u64 missed;
    } slots[METER_SLOTS];
    /* These come last, so that a reading with a task's counts also has the note of its owner. */
    __u32 owner;         /* of the last task that ran: see METER_OWNER() */
    __u32 owner_changes; /* kept only while some watch is screened */
};

/* SPDX-License-Identifier: MIT */
/* What the meter keeps for one cgroup on one CPU. The BPF program shares this layout. */
#pragma once

#include <linux/types.h>

enum {
    METER_SLOTS = 32,
};

/* Times are nanoseconds. `time` is written last and read first, so a loss never lags behind it. */
struct meter_reading {
    __u64 time;
    struct meter_slot_reading {
        __u64 count;
        __u64 missed;
    } slots[METER_SLOTS];
};

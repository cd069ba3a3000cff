/* SPDX-License-Identifier: MIT */
/* A wait with a limit, which a signal that interrupts it does not start anew. */
#pragma once

#include <stdint.h>
#include <time.h>

struct patience {
    uint64_t limit_ns;
    struct timespec start;
};

struct patience patience_start(uint64_t limit_ns);

/* How much longer to wait: 0 once the limit has passed, and at most a day, to fit any time_t. */
struct timespec patience_left(const struct patience *patience);

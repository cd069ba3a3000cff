/* SPDX-License-Identifier: MIT */
/* Reads the system's clocks. This is not in time.h, because the arbiter must not read a clock. */
#pragma once

#include <time.h>

#include "daemon/base/time.h"

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* SPDX-License-Identifier: MIT */
/* The system's clocks, apart from time.h so that the arbiter sees none. */
#pragma once

#include <time.h>

#include "daemon/base/time.h"

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* SPDX-License-Identifier: MIT */
/* Times and deadlines, in nanoseconds of CLOCK_MONOTONIC, the clock of pages and samples. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)
#define NO_DEADLINE UINT64_MAX

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec timespec_from_ns(uint64_t ns)
{
    return (struct timespec){(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
}

/* Returns 0 once the deadline has passed, and at most a day, so that the result fits any time_t. */
static inline struct timespec deadline_left(uint64_t deadline)
{
    const uint64_t day = 86400 * NS_PER_SECOND, now = monotonic_ns();
    const uint64_t left = deadline > now ? deadline - now : 0;

    return timespec_from_ns(left < day ? left : day);
}

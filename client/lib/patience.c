/* SPDX-License-Identifier: MIT */
#include "client/lib/patience.h"

#define NS_PER_SECOND INT64_C(1000000000)
#define NS_PER_DAY (86400 * NS_PER_SECOND)

struct patience patience_start(uint64_t limit_ns)
{
    struct patience patience = {.limit_ns = limit_ns};

    clock_gettime(CLOCK_MONOTONIC, &patience.start);
    return patience;
}

struct timespec patience_left(const struct patience *patience)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    const uint64_t spent = (uint64_t)((now.tv_sec - patience->start.tv_sec) * NS_PER_SECOND +
                                      (now.tv_nsec - patience->start.tv_nsec));
    uint64_t left = patience->limit_ns > spent ? patience->limit_ns - spent : 0;

    if (left > NS_PER_DAY)
        left = NS_PER_DAY;
    return (struct timespec){(time_t)(left / NS_PER_SECOND), (long)(left % NS_PER_SECOND)};
}

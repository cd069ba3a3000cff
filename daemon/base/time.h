/* SPDX-License-Identifier: MIT */
/* Times are nanoseconds in a uint64_t. */
#pragma once

#include "proto/count.h"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t time_after(uint64_t start, uint64_t length)
{
    return saturating_add(start, length);
}

static inline uint64_t time_since(uint64_t start, uint64_t end)
{
    return count_increase(start, end);
}

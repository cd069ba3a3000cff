/* SPDX-License-Identifier: MIT */
/* A gap is an uncounted part of a lease's scope that no clock measured. It makes rows partial. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct gaps {
    uint64_t count;
    uint32_t reasons; /* enum pmuc_gap */
};

/* Adds one gap, unless `reasons` is 0 or the lease is stopped. */
static inline void gaps_add(struct gaps *gaps, bool counting, uint32_t reasons)
{
    if (!reasons || !counting)
        return;
    gaps->count++;
    gaps->reasons |= reasons;
}

static inline void gaps_merge(struct gaps *gaps, struct gaps more)
{
    gaps->count += more.count;
    gaps->reasons |= more.reasons;
}

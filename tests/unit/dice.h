/* SPDX-License-Identifier: MIT */
/* Seeded random numbers, the same on every machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct dice {
    uint64_t state;
};

/* From 0 to `sides` - 1. */
static inline unsigned dice_roll(struct dice *dice, unsigned sides)
{
    uint64_t x = dice->state += UINT64_C(0x9e3779b97f4a7c15);

    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return (unsigned)((x ^ x >> 31) % sides);
}

static inline bool dice_one_in(struct dice *dice, unsigned n)
{
    return dice_roll(dice, n) == 0;
}

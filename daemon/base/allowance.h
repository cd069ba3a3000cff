/* SPDX-License-Identifier: MIT */
/* So much of something, which may be part of a larger allowance. */
#pragma once

#include <stddef.h>

struct allowance {
    struct allowance *parent;
    size_t used, limit;
};

/* NULL once it is taken; else the allowance that is too small, and nothing is taken. */
static inline const struct allowance *allowance_take(struct allowance *allowance, size_t n)
{
    for (const struct allowance *level = allowance; level; level = level->parent)
        if (n > level->limit || level->used > level->limit - n)
            return level;
    for (; allowance; allowance = allowance->parent)
        allowance->used += n;
    return NULL;
}

static inline void allowance_give_back(struct allowance *allowance, size_t n)
{
    for (; allowance; allowance = allowance->parent)
        allowance->used -= n;
}

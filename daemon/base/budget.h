/* SPDX-License-Identifier: MIT */
/* So much of something, which may be part of a larger allowance. */
#pragma once

#include <stddef.h>

struct budget {
    struct budget *parent;
    size_t used, limit;
};

/* NULL once it is taken; else the allowance that is too small, and nothing is taken. */
static inline const struct budget *budget_take(struct budget *budget, size_t n)
{
    for (const struct budget *level = budget; level; level = level->parent)
        if (n > level->limit || level->used > level->limit - n)
            return level;
    for (; budget; budget = budget->parent)
        budget->used += n;
    return NULL;
}

static inline void budget_give_back(struct budget *budget, size_t n)
{
    for (; budget; budget = budget->parent)
        budget->used -= n;
}

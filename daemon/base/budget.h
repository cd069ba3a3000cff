/* SPDX-License-Identifier: MIT */
/* A budget limits the use of one resource. What it grants also counts against its parent. */
#pragma once

#include <stddef.h>

struct budget {
    struct budget *parent;
    size_t used, limit;
};

/* Takes `n` even beyond the limit, for something that was granted earlier. */
static inline void budget_force(struct budget *budget, size_t n)
{
    for (; budget; budget = budget->parent)
        budget->used += n;
}

/* Takes `n` and returns NULL, or takes nothing and returns the budget that is too small. */
static inline const struct budget *budget_take(struct budget *budget, size_t n)
{
    for (const struct budget *level = budget; level; level = level->parent)
        if (n > level->limit || level->used > level->limit - n)
            return level;
    budget_force(budget, n);
    return NULL;
}

static inline void budget_give_back(struct budget *budget, size_t n)
{
    for (; budget; budget = budget->parent)
        budget->used -= n;
}

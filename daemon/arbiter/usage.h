/* SPDX-License-Identifier: MIT */
/*
 * A usage says how many counters of each counter set, and how many registers of each register set,
 * some events take. Unlike a load, it can describe an average over time or the worst of many loads.
 */
#pragma once

#include "daemon/arbiter/load.h"

struct usage {
    double of[COUNTER_SETS_MAX + REGISTER_SETS_MAX]; /* the model's counter sets, then registers */
};

/* Adds a load that runs for `share` of the time. */
void usage_add(struct usage *usage, const struct load *load, double share,
               const struct counter_model *model);

/* These raise each figure of `usage` to at least that of the second argument. */
void usage_raise(struct usage *usage, const struct usage *other, const struct counter_model *model);
void usage_raise_to_load(struct usage *usage, const struct load *load,
                         const struct counter_model *model);

/* Returns a small load that takes at least `usage`. Fractions up to `dropped` are rounded down. */
struct load usage_to_load(const struct usage *usage, double dropped,
                          const struct counter_model *model);

/* These return the part of `usage` that fits within `load`, or beside it; at most 1. */
double usage_part_within(const struct usage *usage, const struct load *load,
                         const struct counter_model *model);
double usage_part_beside(const struct usage *usage, const struct load *load,
                         const struct counter_model *model);

/* Returns whether `load` takes no more of any set than `bound` does. */
bool load_is_within(const struct load *load, const struct load *bound,
                    const struct counter_model *model);

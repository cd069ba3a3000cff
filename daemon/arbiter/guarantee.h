/* SPDX-License-Identifier: MIT */
/* Whether a set of minimum shares can all be kept. */
#pragma once

#include "daemon/arbiter/bid.h"

struct guarantee {
    const struct claim *claim;
    unsigned percent;
};

/* Adds to a list of `n`, largest group first and a shared group once. Returns the new length. */
size_t guarantees_add(struct guarantee *list, size_t n, const struct claim *claim,
                      unsigned percent);

/* Says yes only after laying out a timetable that keeps them all beside `firm`. */
bool guarantees_fit(const struct guarantee *list, size_t n, const struct load *firm,
                    const struct counter_model *model);

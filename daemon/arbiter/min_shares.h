/* SPDX-License-Identifier: MIT */
/* Checks that a set of minimum shares can all be kept. */
#pragma once

#include "daemon/arbiter/demand.h"

struct guarantee {
    const struct group_demand *group;
    unsigned percent;
};

/*
 * Inserts into a list of `n` items and returns the new length. Large groups sort first, and a
 * shared group appears once.
 */
size_t guarantees_add(struct guarantee *list, size_t n, const struct group_demand *group,
                      unsigned percent);

/* Returns true if it finds a timetable that keeps every share beside the load `guaranteed`. */
bool guarantees_fit(const struct guarantee *list, size_t n, const struct load *guaranteed,
                    const struct counter_model *model);

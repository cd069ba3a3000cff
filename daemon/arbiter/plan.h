/* SPDX-License-Identifier: MIT */
/*
 * A plan says which of a pool's pins keep their counters, and what share of time each flexible
 * group is due. slice.h turns the shares into slices.
 */
#pragma once

#include "daemon/arbiter/demand.h"

struct plan;

/*
 * Plans the granted demands and chooses the first slice, which will last about `slice` nanoseconds.
 * `allocations` is parallel to the input's demands, and receives the results. Both must outlive the
 * plan, and only a demand's `frozen` may change meanwhile.
 */
int plan_new(struct plan **plan, const struct pool_demand *input,
             struct allocation *const *allocations, uint64_t slice);

/* Saves each group's slice credit in its allocation, for the next plan. Accepts NULL. */
void plan_free(struct plan *plan);

/* Returns whether a demand's group should be enabled on a CPU now. A task demand ignores `cpu`. */
bool plan_runs(const struct plan *plan, const struct demand *demand, size_t group, int cpu);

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

enum {
    PACK_GROUPS_MAX = 32,
};

/* CPU-wide event groups, of one lease or of several, that the kernel should rotate as one group. */
struct cpu_pack {
    struct pack_group {
        const struct demand *demand;
        size_t index;
    } groups[PACK_GROUPS_MAX];
    size_t n_groups;
    unsigned
        n_pads; /* events that only take counters, so that no other pack runs beside this one */
    unsigned pad_constraint;
};

/* Fills in the next pack of one of the pool's CPUs, or returns false. The cursor starts at 0. */
bool plan_next_pack(const struct plan *plan, int cpu, size_t *cursor, struct cpu_pack *pack);

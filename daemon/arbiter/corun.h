/* SPDX-License-Identifier: MIT */
/*
 * Lists which demands can run on one CPU at the same instant.
 *
 * A corun set is the CPU-wide demands of one CPU class, plus one chain of nested cgroup demands and
 * one chain of nested task demands. A promise holds if it holds in every corun set. Placing a
 * demand means reserving its counters in the table.
 *
 * A hold takes no counters in a set that has a demand inside it, because that demand uses them.
 * Another set has the hold without that demand, so everyone else leaves room for the larger of the
 * two.
 */
#pragma once

#include "daemon/arbiter/cpu_class.h"
#include "daemon/arbiter/min_shares.h"

enum chain {
    CHAIN_TASKS,
    CHAIN_CGROUPS,
    CHAINS,
};

struct corun_set {
    size_t cpu_class;
    const struct demand *innermost[CHAINS]; /* the end of each chain, or NULL for an empty chain */
};

static inline bool corun_set_is_cpu_wide(const struct corun_set *set)
{
    return !set->innermost[CHAIN_TASKS] && !set->innermost[CHAIN_CGROUPS];
}

/* Iterates over both chains. NULL gives the first demand, and the last demand gives NULL. */
static inline const struct demand *corun_set_next(const struct corun_set *set,
                                                  const struct demand *demand)
{
    const struct demand *next = demand ? demand->parent : set->innermost[CHAIN_TASKS];

    return next || (demand && demand->in_cgroup) ? next : set->innermost[CHAIN_CGROUPS];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define corun_set_each(item, set)                                                                  \
    for (const struct demand *item = NULL; (item = corun_set_next(set, item));)
/* NOLINTEND(bugprone-macro-parentheses) */

struct corun_table {
    const struct pool_demand *input;
    struct cpu_classes classes;
    struct corun_set *sets;
    size_t n_sets;
    bool *placed; /* by placement (one demand in one CPU class) */
    uint64_t *keys;
    bool has_guarantees;
    bool has_flexible_filters;
    struct guarantee *guarantees;  /* scratch */
    const struct demand **members; /* scratch */
};

int corun_table_build(struct corun_table *table, const struct pool_demand *input);
void corun_table_clear(struct corun_table *table);

/* A higher priority comes first, and among equals the older lease. */
bool demand_precedes(const struct demand *a, const struct demand *b);

/* Lists a set's demands in `members`, the CPU-wide ones first, and returns their number. */
size_t corun_table_list_members(const struct corun_table *table, const struct corun_set *set);

bool corun_table_set_has(const struct corun_table *table, const struct corun_set *set,
                         const struct demand *demand);
bool corun_table_is_placed(const struct corun_table *table, const struct demand *demand,
                           size_t cpu_class);

/* Returns whether one of the set's demands uses the counters of `hold`. */
bool corun_table_hold_is_used(const struct corun_table *table, const struct corun_set *set,
                              const struct demand *hold);

/* Adds to `load` the set's placed task and cgroup demands of one mode, without holds in use. */
void corun_table_add_nested(const struct corun_table *table, const struct corun_set *set,
                            enum demand_mode mode, struct load *load);

/* Adds to `load` the set's placed task and cgroup pins and holds that `newcomer` must fit beside.
 */
void corun_table_add_beside(const struct corun_table *table, const struct corun_set *set,
                            const struct demand *newcomer, struct load *load);

/* Returns the load of the set's placed pins and holds, plus that of `extra` unless it is NULL. */
struct load corun_table_guaranteed_load(const struct corun_table *table,
                                        const struct corun_set *set, const struct demand *extra);

/* Returns whether every promise in the set could still be kept with `demand` added. */
bool corun_table_set_admits(const struct corun_table *table, const struct corun_set *set,
                            const struct demand *demand);

/* Undoes every placement. */
void corun_table_unplace(struct corun_table *table);

/* Places a demand on all its CPUs, whether or not it fits. */
void corun_table_place(struct corun_table *table, const struct demand *demand);

/*
 * Places the granted demands that need room. Preemptible ones come last, by precedence, and only
 * where they fit. Those that `newcomer` may preempt are left out, unless it is NULL.
 */
int corun_table_place_granted(struct corun_table *table, const struct demand *newcomer);

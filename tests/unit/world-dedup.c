/* SPDX-License-Identifier: MIT */
#include "tests/unit/world-dedup.h"

#include "daemon/arbiter/plan.h"

enum {
    DEMANDS_MAX = 64,
    GROUPS_MAX = 2 * WORLD_EVENTS,
};

/* The plans are made on copies, so that the broker's own allocations stay as they are. */
struct replica {
    const struct demand *originals[DEMANDS_MAX], *listed[DEMANDS_MAX];
    const struct allocation *original_allocations[DEMANDS_MAX];
    struct demand demands[DEMANDS_MAX];
    struct allocation allocations[DEMANDS_MAX], *listed_allocations[DEMANDS_MAX];
    struct group_allocation groups[DEMANDS_MAX][GROUPS_MAX];
    size_t n;
};

static void replica_add(struct replica *replica, const struct demand *demand,
                        const struct allocation *allocation)
{
    const size_t b = replica->n++;

    cr_assert(b < DEMANDS_MAX && demand->n_groups <= GROUPS_MAX);
    replica->originals[b] = demand;
    replica->original_allocations[b] = allocation;
    replica->listed[b] = &replica->demands[b];
    replica->listed_allocations[b] = &replica->allocations[b];
    replica->demands[b] = *demand;
    replica->demands[b].index = b;
    replica->allocations[b].groups = replica->groups[b];
    memcpy(replica->groups[b], allocation->groups, demand->n_groups * sizeof *allocation->groups);
}

static void replica_link_parents(struct replica *replica)
{
    for (size_t b = 0; b < replica->n; b++)
        for (size_t p = 0; p < replica->n; p++) {
            if (replica->originals[b]->parent == replica->originals[p])
                replica->demands[b].parent = &replica->demands[p];
            if (replica->originals[b]->hold == replica->originals[p])
                replica->demands[b].hold = &replica->demands[p];
        }
}

static bool allocations_agree(const struct demand *demand, const struct allocation *a,
                              const struct allocation *b)
{
    for (size_t c = 0; c < demand->n_groups; c++)
        if (a->groups[c].share != b->groups[c].share)
            return false;
    return a->contended == b->contended && a->rotates == b->rotates &&
           cpuset_equal(allocation_denied(a), allocation_denied(b)) &&
           (demand->mode != DEMAND_FLEXIBLE || a->meets_pins == b->meets_pins) &&
           (!a->contended || a->room == b->room);
}

static void replica_plan(struct replica *replica, const struct pool *pool, bool with_hidden)
{
    struct pool_demand input = pool->input;
    struct plan *plan;

    replica->n = 0;
    for (size_t b = 0; b < input.n_demands; b++)
        replica_add(replica, input.demands[b], pool->allocations[b]);
    list_each(entry, &pool->entries, const struct pool_entry, link)
        if (with_hidden && entry->dedup.is_hidden)
            replica_add(replica, &entry->set.demand, &entry->set.allocation);
    replica_link_parents(replica);
    input.demands = replica->listed;
    input.n_demands = replica->n;
    cr_assert_eq(plan_new(&plan, &input, replica->listed_allocations, MILLISECOND), 0);
    plan_free(plan);
}

void world_check_dedup(struct world *world, struct pool *pool)
{
    static struct replica some, all;
    size_t visible = 0;
    bool any = false;

    list_each(entry, &pool->entries, const struct pool_entry, link) {
        visible += !entry->dedup.is_hidden;
        any |= entry->dedup.is_hidden;
    }
    if (!pool->plan || !any)
        return;
    world->seen[SEEN_DEDUP]++;
    world_require(world, pool->input.n_demands == pool->n_reserved + visible,
                  "an entry is neither hidden nor in the arbiter's input");
    replica_plan(&some, pool, false);
    replica_plan(&all, pool, true);
    for (size_t b = 0; b < all.n; b++)
        world_require(
            world,
            allocations_agree(&all.demands[b], &all.allocations[b],
                              b < some.n ? &some.allocations[b] : all.original_allocations[b]),
            "hiding duplicates changed the plan for lease %lu in %s",
            (unsigned long)all.demands[b].lease, pool->name);
}

/* SPDX-License-Identifier: MIT */
/* Folding must change no decision: a plan with the folded stakes has to agree with one without. */
#include "daemon/arbiter/plan.h"
#include "daemon/lease/stake.h"
#include "tests/unit/world.h"

enum {
    BIDS_MAX = 64,
    CLAIMS_MAX = 2 * WORLD_EVENTS,
};

/* Planning writes to the bids, so it is done on copies. */
struct replica {
    const struct bid *originals[BIDS_MAX];
    struct bid bids[BIDS_MAX], *listed[BIDS_MAX];
    struct claim claims[BIDS_MAX][CLAIMS_MAX];
    size_t n;
};

static void replica_add(struct replica *replica, const struct bid *bid)
{
    const size_t b = replica->n++;

    cr_assert(b < BIDS_MAX && bid->n_claims <= CLAIMS_MAX);
    replica->originals[b] = bid;
    replica->listed[b] = &replica->bids[b];
    replica->bids[b] = *bid;
    replica->bids[b].claims = replica->claims[b];
    for (size_t c = 0; c < bid->n_claims; c++)
        replica->claims[b][c] = bid->claims[c];
}

static void replica_link_parents(struct replica *replica)
{
    for (size_t b = 0; b < replica->n; b++)
        for (size_t p = 0; p < replica->n; p++)
            if (replica->originals[b]->parent == replica->originals[p])
                replica->bids[b].parent = &replica->bids[p];
}

static bool bids_fare_alike(const struct bid *a, const struct bid *b)
{
    for (size_t c = 0; c < a->n_claims; c++)
        if (a->claims[c].share != b->claims[c].share)
            return false;
    return a->contended == b->contended && a->rotates == b->rotates &&
           cpuset_equal(&a->denied, &b->denied) &&
           (a->mode != BID_FLEXIBLE || a->meets_pins == b->meets_pins) &&
           (!a->contended || a->room == b->room);
}

static void replica_plan(struct replica *replica, const struct pool *pool, bool with_folded)
{
    struct market market = pool->market;
    struct plan *plan;

    replica->n = 0;
    for (size_t b = 0; b < market.n_bids; b++)
        replica_add(replica, market.bids[b]);
    list_each(stake, &pool->stakes, const struct stake, link)
        if (with_folded && stake->fold.is_folded)
            replica_add(replica, &stake->bid);
    replica_link_parents(replica);
    market.bids = replica->listed;
    market.n_bids = replica->n;
    cr_assert_eq(plan_new(&plan, &market, MILLISECOND), 0);
    plan_free(plan);
}

void world_check_folds(struct world *world, struct pool *pool)
{
    static struct replica some, all;
    size_t in_play = 0;
    bool any = false;

    list_each(stake, &pool->stakes, const struct stake, link) {
        in_play += !stake->fold.is_folded;
        any |= stake->fold.is_folded;
    }
    if (!pool->plan || !any)
        return;
    world->seen.folded++;
    world_require(world, pool->market.n_bids == pool->n_absentees + in_play,
                  "a stake is neither folded nor in the market");
    replica_plan(&some, pool, false);
    replica_plan(&all, pool, true);
    for (size_t b = 0; b < all.n; b++)
        world_require(world,
                      bids_fare_alike(&all.bids[b], b < some.n ? &some.bids[b] : all.originals[b]),
                      "folding changed the plan for lease %lu in %s",
                      (unsigned long)all.bids[b].lease, pool->name);
}

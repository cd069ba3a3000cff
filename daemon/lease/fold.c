/* SPDX-License-Identifier: MIT */
#include "daemon/lease/fold.h"

#include "daemon/base/cleanup.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/pool.h"
#include "daemon/lease/stake.h"

static uint64_t stake_shape(const struct stake *stake)
{
    const struct bid *bid = &stake->bid;
    uint64_t key = table_key(&bid->cpus, sizeof bid->cpus) + bid->mode + 4 * bid->user;

    for (size_t c = 0; c < bid->n_claims; c++)
        key = 31 * key + table_key(&bid->claims[c].load, sizeof bid->claims[c].load);
    return key;
}

/* They must be one user's, so that a user's quota can be checked against those in play. */
static bool stakes_are_alike(const struct stake *a, const struct stake *b)
{
    if (a->lease->ledger != b->lease->ledger || a->bid.mode != b->bid.mode ||
        a->bid.n_claims != b->bid.n_claims || !cpuset_equal(&a->bid.cpus, &b->bid.cpus))
        return false;
    for (size_t c = 0; c < a->bid.n_claims; c++)
        if (!load_equal(&a->bid.claims[c].load, &b->bid.claims[c].load))
            return false;
    return true;
}

static bool bid_has_all_the_time(const struct bid *bid)
{
    return !bid->contended && !bid->is_denied && (bid->mode != BID_FLEXIBLE || !bid->meets_pins);
}

/* Whether its age, its priority and its relatives have no bearing on any decision. */
static bool stake_is_ordinary(const struct stake *stake)
{
    const struct bid *bid = &stake->bid;

    if (!bid->on_task || bid->parent || stake->n_children || bid->preemptible || bid->min_share ||
        bid->pressure)
        return false;
    for (size_t c = 0; c < bid->n_claims; c++)
        if (bid->claims[c].load.filter)
            return false;
    return true;
}

/* Whether a switch and a review would find nothing to do. */
static bool stake_is_at_rest(const struct stake *stake)
{
    if (stake->lease->state != LEASE_ACTIVE || stake->lease->trouble != PMUC_RESUMED ||
        stake->awaits_exec || stake->troubled || stake->crowded)
        return false;
    for (size_t p = 0; p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = stake->places[p].taps[s].member;

            if (!member->wanted || !member->on || !member->group->is_open)
                return false;
        }
    }
    return true;
}

/* The market is in order of age. */
static void stake_come_into_play(struct stake *stake)
{
    struct list *in_play = &stake->pool->in_play, *later = in_play;

    while (later->previous != in_play &&
           CONTAINER_OF(later->previous, struct stake, fold.link)->bid.lease > stake->bid.lease)
        later = later->previous;
    list_append(later, &stake->fold.link);
    stake->fold.is_folded = false;
}

void fold_enter(struct stake *stake)
{
    stake->fold = (struct fold){.entry.key = stake->bid.on_task ? stake_shape(stake) : 0};
    list_init(&stake->fold.alike);
    list_append(&stake->pool->in_play, &stake->fold.link);
}

void fold_leave(struct stake *stake)
{
    stake_unfold(stake);
    list_remove(&stake->fold.link);
}

void stake_unfold(struct stake *stake)
{
    struct stake *next = list_first(&stake->fold.alike, struct stake, fold.alike);

    if (!next)
        return;
    pool_invalidate(stake->pool);
    list_remove(&stake->fold.alike);
    stake_come_into_play(stake->fold.is_folded ? stake : next);
}

static struct stake *leads_find(struct table *leads, const struct stake *stake)
{
    for (struct table_entry *entry = table_find(leads, stake->fold.entry.key); entry;
         entry = table_find_next(entry)) {
        struct stake *lead = CONTAINER_OF(entry, struct stake, fold.entry);

        if (stakes_are_alike(lead, stake))
            return lead;
    }
    return NULL;
}

void pool_fold(struct pool *pool)
{
    AUTO(table_clear) struct table leads = {0};

    list_each_safe(stake, &pool->in_play, struct stake, fold.link) {
        if (!bid_has_all_the_time(&stake->bid) || !stake_is_ordinary(stake) ||
            !stake_is_at_rest(stake))
            continue;
        struct stake *lead = leads_find(&leads, stake);
        if (!lead) {
            table_add(&leads, &stake->fold.entry, stake->fold.entry.key);
            continue;
        }
        pool_invalidate(pool);
        list_remove(&stake->fold.link);
        list_join(&lead->fold.alike, &stake->fold.alike);
        stake->fold.is_folded = true;
    }
}

bool pool_unfold_disturbed(struct pool *pool)
{
    bool any = false;

    list_each(lead, &pool->in_play, struct stake, fold.link) {
        if (bid_has_all_the_time(&lead->bid))
            continue;
        any |= !list_is_empty(&lead->fold.alike);
        list_each_safe(other, &lead->fold.alike, struct stake, fold.alike) {
            list_remove(&other->fold.alike);
            other->fold.is_folded = false;
        }
    }
    if (!any)
        return false;
    pool_invalidate(pool);
    list_init(&pool->in_play);
    list_each(stake, &pool->stakes, struct stake, link)
        if (!stake->fold.is_folded)
            list_append(&pool->in_play, &stake->fold.link);
    return true;
}

void pool_spread_blame(struct pool *pool)
{
    list_each(lead, &pool->in_play, const struct stake, fold.link)
        list_each(other, &lead->fold.alike, struct stake, fold.alike)
            other->bid.blamed = lead->bid.blamed;
}

/* SPDX-License-Identifier: MIT */
/*
 * Carrying out a pool's plan, slice by slice.
 *
 * When everything fits there are no slices. When the kernel rotates a lone lease, a slice's end is
 * only a read, which gives the estimator its samples. pace.c decides how long slices are.
 */
#include <errno.h>
#include <sys/param.h>

#include "daemon/arbiter/plan.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"

#define JITTER_MAX (50 * MILLISECOND)

enum {
    BACKOFF_MAX = 16,
};

static bool stake_is_changing(const struct stake *stake)
{
    for (size_t p = 0; stake->is_open && p < stake->n_places; p++)
        for (size_t s = 0; s < stake->n_strands; s++)
            if (stake->places[p].taps[s].member->wanted != stake->places[p].taps[s].member->on)
                return true;
    return stake->is_open && stake->guard && stake->guard->wanted != stake->guard->on;
}

enum step {
    STEP_HAND_OVER,
    STEP_LOWER,
    STEP_ACCOUNT,
    STEP_RAISE_PINS, /* before the flexible, which would only be pushed off again */
    STEP_RAISE_OTHERS,
    STEP_BRIEF,
};

static bool groups_trade_places(const struct kgroup *falling, const struct kgroup *rising)
{
    const struct target *a = falling->spec.target, *b = rising->spec.target;

    return falling->spec.cpu == rising->spec.cpu && falling->width >= rising->width &&
           (a && b ? a->pid == b->pid && a->task == b->task : a == b);
}

static struct kgroup *pool_find_successor(const struct pool *pool, const struct kgroup *falling)
{
    list_each(stake, &pool->in_play, const struct stake, fold.link) {
        const struct place *place =
            stake->switching ? stake_find_place(stake, falling->spec.cpu) : NULL;

        for (size_t s = 0; place && s < stake->n_strands; s++) {
            const struct member *member = place->taps[s].member;

            if (member->wanted && !member->on && groups_trade_places(falling, member->group))
                return member->group;
        }
    }
    return NULL;
}

/*
 * A watchpoint's hit costs microseconds, so a target with no register armed can run a thousand
 * times faster than it does while it is measured. Registers therefore change hands one at a time.
 */
static void stake_hand_over(const struct stake *stake, uint64_t epoch)
{
    for (size_t p = 0; stake->is_open && p < stake->n_places; p++) {
        for (size_t s = 0; s < stake->n_strands; s++) {
            const struct member *member = stake->places[p].taps[s].member;
            struct kgroup *successor = member->on && !member->wanted
                                           ? pool_find_successor(stake->pool, member->group)
                                           : NULL;

            if (!successor)
                continue;
            kgroup_lower(member->group, epoch);
            kgroup_raise(successor);
            successor->epoch = epoch; /* too young to be worth a read */
        }
    }
}

static void stake_take_step(struct stake *stake, enum step step, uint64_t epoch)
{
    struct pmu *pmu = stake->lease->broker->pmu;
    const uint64_t start = pmu_now(pmu);

    if (step == STEP_HAND_OVER)
        stake_hand_over(stake, epoch);
    else if (step == STEP_LOWER)
        stake_lower(stake, epoch);
    else if (step == STEP_ACCOUNT && stake->lease->state == LEASE_ACTIVE)
        (stake->switching ? stake_account : stake_sample)(stake, epoch);
    else if (step == STEP_BRIEF && stake->lease->state == LEASE_ACTIVE && stake->switching)
        stake_brief_witnesses(stake);
    else if (step == (stake->bid.mode == BID_PINNED ? STEP_RAISE_PINS : STEP_RAISE_OTHERS))
        stake_raise(stake);
    stake->spent += pmu_now(pmu) - start;
}

static void pool_make_wishes(struct pool *pool)
{
    list_each(stake, &pool->in_play, struct stake, fold.link)
        stake_forget_wishes(stake);
    list_each(stake, &pool->in_play, struct stake, fold.link)
        stake_make_wishes(stake);
}

/* After a new plan all in play are looked at; after a slice, only those that change or rotate. */
static void pool_switch(struct pool *pool, bool new_plan)
{
    const uint64_t epoch = ++pool->broker->epoch;
    const bool only_reads = !new_plan && !pool->pace.switches;

    if (!only_reads)
        pool_make_wishes(pool);
    list_each(stake, &pool->in_play, struct stake, fold.link) {
        if (new_plan)
            stake_regroup(stake);
    }
    list_each(stake, &pool->in_play, struct stake, fold.link) {
        stake->switching = !only_reads && stake_is_changing(stake);
        stake->spent = 0;
    }
    for (enum step step = pool->market.by_open && !new_plan ? STEP_HAND_OVER : STEP_LOWER;
         step <= STEP_BRIEF; step++) {
        list_each(stake, &pool->in_play, struct stake, fold.link) {
            const bool is_sampled = !new_plan && stake->bid.rotates && !stake->bid.frozen;

            if (stake->switching || (step == STEP_ACCOUNT ? is_sampled : new_plan))
                stake_take_step(stake, step, epoch);
        }
    }
}

/* Passes on what the switch has found: trouble to leases, and a crowded PMU to the next plan. */
static void pool_review(struct pool *pool, bool all)
{
    const struct lease *reviewed = NULL; /* a pattern has a stake for each cgroup */

    list_each(stake, &pool->in_play, struct stake, fold.link) {
        stake->switching = false;
        if (stake->crowded) {
            stake->crowded = false;
            pool->doubts_plan |= pool->kind == POOL_UNCORE;
            pool_invalidate(pool);
            if (!pool_remeasure(pool, &stake->bid.cpus) && stake->bid.mode == BID_FLEXIBLE)
                stake->bid.pressure =
                    MIN(stake->bid.pressure + 1, pool->constraints.model.counters);
        }
        if ((all && stake->lease != reviewed) || stake->troubled)
            lease_review(stake->lease);
        reviewed = stake->lease;
    }
}

uint64_t pool_stalled_time(const struct pool *pool)
{
    const uint64_t late = pool->next_slice_at == NEVER
                              ? 0
                              : time_since(pool->next_slice_at, pmu_now(pool->broker->pmu));

    return pool->stalled_time + ((double)late > MAX(JITTER_MAX, pool->pace.slice) ? late : 0);
}

int pool_replan(struct pool *pool)
{
    const uint64_t now = pmu_now(pool->broker->pmu);

    if (!pool->plan_is_stale)
        return 0;
    list_each(stake, &pool->in_play, struct stake, fold.link)
        stake_check_exec(stake);

    pool_fold(pool);
    pool->charged_at = now;
    do {
        pace_freeze(pool, now);
        const struct market *market = pool_market(pool);
        if (!market || plan_new(&pool->plan, market, pace_nominal_slice(&pool->pace)) < 0) {
            pool->next_slice_at = now + 100 * MILLISECOND;
            return -ENOMEM;
        }
    } while (pool_unfold_disturbed(pool));
    pool->plan_is_stale = false;
    list_each(stake, &pool->in_play, struct stake, fold.link) {
        stake->met_pins |= stake->bid.meets_pins;
        stake->rotated |= stake->bid.rotates;
    }
    pool_switch(pool, true);
    cpuset_each(cpu, &pool->vacated)
        pool_reshuffle(pool, cpu);
    pool->vacated = (struct cpuset){0};
    pace_survey(pool);
    if (pool->next_slice_at <= now)
        pool->stalled_time = pool_stalled_time(pool);
    /* A stream of requests must not put off the slice's end for ever. */
    const uint64_t end = pace_next_end(pool, pmu_now(pool->broker->pmu));
    pool->next_slice_at =
        end == NEVER || pool->next_slice_at <= now ? end : MIN(end, pool->next_slice_at);
    pool_review(pool, true);
    return 0;
}

uint64_t pool_next_slice(struct pool *pool, uint64_t cpu_time)
{
    struct pmu *pmu = pool->broker->pmu;
    const uint64_t now = pmu_now(pmu);

    if (!pool->plan) {
        pool_replan(pool);
        return pmu->ops->cpu_time(pmu);
    }
    list_each(stake, &pool->in_play, struct stake, fold.link)
        stake_check_exec(stake);
    pace_freeze(pool, now);
    if (pool->pace.switches) {
        plan_charge(pool->plan, now - pool->charged_at);
        plan_choose(pool->plan, pace_nominal_slice(&pool->pace));
    }
    pool->charged_at = now;
    pool_switch(pool, false);

    const uint64_t after = pmu->ops->cpu_time(pmu), end = pmu_now(pmu);
    pace_charge(pool, after - cpu_time, end - now, end);
    pool->stalled_time = pool_stalled_time(pool);
    pool->next_slice_at = pace_next_end(pool, end);
    if (pace_reconsider(pool))
        pool_invalidate(pool);
    pool_review(pool, false);
    return after;
}

/* Looking displaces flexible events for an instant, so it is done only for someone who is short. */
static void pool_settle_doubts(struct pool *pool, bool someone_is_short)
{
    struct cpuset cpus = {0};

    if (someone_is_short)
        pool_outside_cpus(pool, &cpus);
    const bool only_suspicion = cpuset_is_empty(&cpus);
    cpuset_unite(&cpus, &pool->suspect);
    if (cpuset_is_empty(&cpus)) {
        pool->doubt_backoff = pool->doubt_wait = 0;
    } else if (pool->doubt_wait && only_suspicion) {
        pool->doubt_wait--;
    } else {
        pool->doubt_backoff =
            pool_remeasure(pool, &cpus) ? 0 : MIN(2 * pool->doubt_backoff + 1, BACKOFF_MAX);
        pool->doubt_wait = pool->doubt_backoff;
    }
}

void pool_keep_house(struct pool *pool)
{
    const uint64_t epoch = ++pool->broker->epoch;
    bool someone_is_short = false;

    list_each(stake, &pool->stakes, struct stake, link) {
        struct bid *bid = &stake->bid;

        if (stake->lease->state == LEASE_ACTIVE && !bid->contended)
            stake_account(stake, epoch);
        if (stake_is_stalled(stake))
            pool_invalidate(pool);
        if (bid->pressure) {
            pool_invalidate(pool);
            bid->pressure--;
        }
        someone_is_short |=
            bid->standing == BID_QUEUED || bid->contended || stake->lease->trouble != PMUC_RESUMED;
    }
    pool_check_watchdog(pool);
    pool_settle_doubts(pool, someone_is_short);
    pool_review(pool, false);
}

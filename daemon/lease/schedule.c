/* SPDX-License-Identifier: MIT */
/*
 * Carrying out a pool's plan, slice by slice, within a budget of CPU time.
 *
 * When everything fits there are no slices. When the kernel rotates a lone lease, a slice's end is
 * only a read, which gives the estimator its samples.
 */
#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/plan.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"

static const double shortest_slice = 2 * MILLISECOND;
static const double first_slice = 4 * MILLISECOND;

/* Slices vary by this much either way, so as not to lock on to a workload's period. */
static const double jitter = 0.2;

/* However many CPUs are sliced, the event loop keeps most of its time for requests. */
static const double loop_share = 0.25;

/* Aims a little below the budget, since the cost is only known after it has been paid. */
static const double budget_margin = 0.85;

enum {
    BACKOFF_MAX = 16,
};

static double pool_random(struct pool *pool)
{
    pool->random = pool->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(pool->random >> 11) / (double)(UINT64_C(1) << 53);
}

/* The slice that is armed for an exec is kept for it, but not for one that never comes. */
static bool stake_expects_exec(const struct stake *stake, uint64_t now)
{
    return stake->awaits_exec && stake->is_open && now < stake->opened_at + 100 * MILLISECOND;
}

static bool stake_is_changing(const struct stake *stake)
{
    for (size_t p = 0; stake->is_open && p < stake->n_places; p++)
        for (size_t s = 0; s < stake->n_strands; s++)
            if (stake->places[p].taps[s].member->wanted != stake->places[p].taps[s].member->on)
                return true;
    return false;
}

enum step {
    STEP_HAND_OVER,
    STEP_LOWER,
    STEP_ACCOUNT,
    STEP_RAISE_PINS, /* before the flexible, which would only be pushed off again */
    STEP_RAISE_OTHERS,
};

static bool groups_trade_places(const struct kgroup *falling, const struct kgroup *rising)
{
    const struct target *a = falling->spec.target, *b = rising->spec.target;

    return falling->spec.cpu == rising->spec.cpu && falling->width >= rising->width &&
           (a && b ? a->pid == b->pid && a->task == b->task : a == b);
}

static struct kgroup *pool_find_successor(const struct pool *pool, const struct kgroup *falling)
{
    list_each(stake, &pool->stakes, const struct stake, link) {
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
        stake_account(stake, epoch);
    else if (step == (stake->bid.mode == BID_PINNED ? STEP_RAISE_PINS : STEP_RAISE_OTHERS))
        stake_raise(stake);
    stake->spent += pmu_now(pmu) - start;
}

/* With `all`, every stake is looked at, as after a new plan; else only those that change. */
static void pool_switch(struct pool *pool, bool all)
{
    const uint64_t epoch = ++pool->broker->epoch;

    list_each(stake, &pool->stakes, struct stake, link)
        stake_forget_wishes(stake);
    list_each(stake, &pool->stakes, struct stake, link)
        stake_make_wishes(stake);
    list_each(stake, &pool->stakes, struct stake, link) {
        if (all)
            stake_regroup(stake);
    }
    list_each(stake, &pool->stakes, struct stake, link) {
        stake->switching = stake_is_changing(stake) || (stake->bid.rotates && !stake->bid.frozen);
        stake->spent = 0;
    }
    for (enum step step = pool->market.by_open && !all ? STEP_HAND_OVER : STEP_LOWER;
         step <= STEP_RAISE_OTHERS; step++)
        list_each(stake, &pool->stakes, struct stake, link)
            if (stake->switching || (all && step != STEP_ACCOUNT))
                stake_take_step(stake, step, epoch);
}

/* Nanoseconds of CPU time for each nanosecond that passes; 0 if nothing takes turns. */
static double pool_budget(const struct pool *pool, size_t *n_sliced)
{
    struct cpuset cpus = {0};
    bool any = false;

    *n_sliced = 0;
    list_each(stake, &pool->stakes, const struct stake, link) {
        if (!stake->bid.contended)
            continue;
        any = true;
        ++*n_sliced;
        if (!stake->bid.on_task)
            cpuset_unite(&cpus, &stake->bid.cpus);
    }
    /* A target is known to keep only one CPU busy. */
    const double n_cpus = MAX(1, cpuset_count(&cpus));
    return any ? budget_margin * fmin(n_cpus * pool->broker->settings->slice_budget, loop_share) /
                     MAX(1, broker_sliced_pools(pool->broker))
               : 0;
}

/*
 * Each lease has an equal part of the budget. One that costs far more to switch than the rest, as
 * with a thousand threads, sits out slices until it has paid, rather than lengthening everyone's.
 */
static void pool_pace(struct pool *pool, uint64_t now)
{
    size_t n;
    const double budget = pool_budget(pool, &n);
    double cheapest = INFINITY, dear_part = 0;

    list_each(stake, &pool->stakes, const struct stake, link)
        if (stake->bid.contended && stake->cost > 0)
            cheapest = fmin(cheapest, stake->cost);
    list_each(stake, &pool->stakes, struct stake, link) {
        const bool dear = stake->bid.contended && stake->cost > 8 * cheapest &&
                          stake->cost > first_slice * budget;

        stake->pause = dear ? (uint64_t)(stake->cost * (double)n / budget) : 0;
        stake->bid.frozen =
            stake_expects_exec(stake, now) || now < stake->switched_at + stake->pause;
        dear_part += dear ? 1 / (double)n : 0;
    }
    if (budget > 0)
        pool->slice = pool->cost > 0 ? fmax(shortest_slice, pool->cost / (budget * (1 - dear_part)))
                                     : first_slice;
    else
        pool->cost = pool->slice = 0;
}

static void pool_arm(struct pool *pool, uint64_t now)
{
    const double length = pool->slice * (1 + jitter * (2 * pool_random(pool) - 1));

    pool->charged_at = now;
    pool->next_slice_at = pool->slice > 0 ? now + (uint64_t)length : NEVER;
}

/* Passes on what the switch has found: trouble to leases, and a crowded PMU to the next plan. */
static void pool_review(struct pool *pool, bool all)
{
    list_each(stake, &pool->stakes, struct stake, link) {
        stake->switching = false;
        if (stake->crowded) {
            stake->crowded = false;
            pool_invalidate(pool);
            if (!pool_remeasure(pool, &stake->bid.cpus) && stake->bid.mode == BID_FLEXIBLE)
                stake->bid.pressure = MIN(stake->bid.pressure + 1, pool->kinds.gauge.counters);
        }
        if (all || stake->troubled)
            lease_review(stake->lease);
    }
}

int pool_replan(struct pool *pool)
{
    const uint64_t now = pmu_now(pool->broker->pmu);

    if (!pool->plan_is_stale)
        return 0;
    list_each(stake, &pool->stakes, struct stake, link) {
        stake_check_exec(stake);
        stake->bid.frozen = stake_expects_exec(stake, now);
    }
    const struct market *market = pool_market(pool);
    if (!market || plan_new(&pool->plan, market, (uint64_t)fmax(pool->slice, first_slice)) < 0) {
        pool->next_slice_at = now + 100 * MILLISECOND;
        return -ENOMEM;
    }
    pool->plan_is_stale = false;
    list_each(stake, &pool->stakes, struct stake, link)
        stake->met_pins |= stake->bid.meets_pins;
    pool_switch(pool, true);
    cpuset_each(cpu, &pool->vacated)
        pool_reshuffle(pool, cpu);
    pool->vacated = (struct cpuset){0};
    pool_pace(pool, now);
    pool_arm(pool, now);
    pool_review(pool, true);
    return 0;
}

static double average_in(double average, double sample, double weight)
{
    return average > 0 ? average + weight * (sample - average) : sample;
}

static void pool_note_costs(struct pool *pool, uint64_t cpu_time, uint64_t wall_time, uint64_t now)
{
    /* Wall time says who caused the work, but it includes any time that we were preempted. */
    const double busy = wall_time > cpu_time ? (double)cpu_time / (double)wall_time : 1;
    double common = (double)cpu_time;

    list_each(stake, &pool->stakes, struct stake, link) {
        if (!stake->switching)
            continue;
        stake->cost = average_in(stake->cost, busy * (double)stake->spent, 0.25);
        stake->switched_at = now;
        if (stake->pause)
            common -= busy * (double)stake->spent;
    }
    pool->cost = average_in(pool->cost, fmax(common, 1), 0.125);
}

void pool_next_slice(struct pool *pool, uint64_t overhead)
{
    struct pmu *pmu = pool->broker->pmu;
    const uint64_t now = pmu_now(pmu), cpu_time = pmu->ops->cpu_time(pmu);

    if (!pool->plan) {
        pool_replan(pool);
        return;
    }
    list_each(stake, &pool->stakes, struct stake, link)
        stake_check_exec(stake);
    plan_charge(pool->plan, now - pool->charged_at);
    pool_pace(pool, now);
    plan_choose(pool->plan, (uint64_t)pool->slice);
    pool_switch(pool, false);
    pool_note_costs(pool, pmu->ops->cpu_time(pmu) - cpu_time + overhead,
                    pmu_now(pmu) - now + overhead, now);
    pool_arm(pool, now);
    pool_review(pool, false);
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

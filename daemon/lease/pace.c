/* SPDX-License-Identifier: MIT */
#include "daemon/lease/pace.h"

#include <math.h>
#include <sys/param.h>

#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/stake.h"

static const double shortest_slice = MILLISECOND;

/* Slices vary by this much either way, so as not to lock on to a workload's period. */
static const double jitter = 0.2;

/* However many CPUs are sliced, the event loop keeps most of its time for requests. */
static const double loop_share = 0.25;

/* Aims below the budget, which must also cover housekeeping and the quick slices of new leases. */
static const double budget_margin = 0.85;

/* A stake is dear if it costs this many times what the cheapest does. */
static const double dear_ratio = 8;

/* The slice that is armed for an exec is kept for it, but not for one that never comes. */
#define EXEC_EXPECTED_WITHIN (100 * MILLISECOND)

void pace_survey(struct pool *pool)
{
    struct pace *pace = &pool->pace;
    struct cpuset cpus = {0};

    pace->n_stakes = pace->newest = 0;
    pace->switches = false;
    pace->tasks_only = true;
    list_each(stake, &pool->in_play, const struct stake, fold.link) {
        if (!stake->bid.contended)
            continue;
        pace->n_stakes++;
        pace->switches |= !stake->bid.rotates;
        pace->newest = MAX(pace->newest, stake->opened_at);
        pace->tasks_only &= stake->bid.on_task;
        if (!stake->bid.on_task)
            cpuset_unite(&cpus, &stake->bid.cpus);
    }
    if (!pace->n_stakes) {
        /* `slices_all` stays: a short command is over before it could be decided again. */
        *pace = (struct pace){.random = pace->random};
        return;
    }
    /* A target is known to keep only one CPU busy. */
    const double n_cpus = MAX(1, cpuset_count(&cpus));
    pace->budget = budget_margin * fmin(n_cpus * pool->broker->settings->slice_budget, loop_share);
    pace->shortest = pace->switches ? shortest_slice : 2.25 * (double)pool->source->rotation;
}

static double pool_budget(const struct pool *pool)
{
    return pool->pace.budget / MAX(1, broker_sliced_pools(pool->broker));
}

/*
 * Each lease has an equal part of the budget. One that costs far more to switch than the rest, as
 * with a thousand threads, sits out slices until it has paid, rather than lengthening everyone's.
 */
void pace_freeze(struct pool *pool, uint64_t now)
{
    struct pace *pace = &pool->pace;
    const double part = pace->n_stakes ? pool_budget(pool) / (double)pace->n_stakes : 0;
    double cheapest = INFINITY;

    list_each(stake, &pool->in_play, const struct stake, fold.link)
        if (stake->bid.contended && stake->cost > 0)
            cheapest = fmin(cheapest, stake->cost);
    pace->cheap_part = 1;
    list_each(stake, &pool->in_play, struct stake, fold.link) {
        const bool is_dear = part > 0 && stake->bid.contended &&
                             stake->cost > dear_ratio * cheapest &&
                             stake->cost > part * pace->shortest;

        stake->pause = is_dear ? (uint64_t)(stake->cost / part) : 0;
        pace->cheap_part -= is_dear ? 1 / (double)pace->n_stakes : 0;
        stake->bid.frozen =
            now < stake->switched_at + stake->pause ||
            (stake->awaits_exec && stake->is_open && now < stake->opened_at + EXEC_EXPECTED_WITHIN);
    }
}

/*
 * Where the budget allows slices well under the kernel's, ours give the better estimates. Switching
 * costs about three times what reading does; if it proves to be more, the kernel takes over again
 * for good.
 */
bool pace_reconsider(struct pool *pool)
{
    struct pace *pace = &pool->pace;
    const double rotation = (double)pool->source->rotation;

    if (pace->charges < 3 || pace->gave_up || (pace->switches && !pool->market.slices_all))
        return false;
    const double affordable = pace->cost / pool_budget(pool);
    if (pool->market.slices_all)
        pace->gave_up = affordable > 0.75 * rotation || !pace->tasks_only;
    else if (!pace->tasks_only || fmax(3 * affordable, shortest_slice) > 0.6 * rotation)
        return false;
    if (pool->market.slices_all && !pace->gave_up)
        return false;
    pool->market.slices_all = !pace->gave_up;
    pace->charges = 0;
    return true;
}

static double average_in(double average, double sample, double weight)
{
    return average > 0 ? average + weight * (sample - average) : sample;
}

void pace_charge(struct pool *pool, uint64_t cpu_time, uint64_t wall_time, uint64_t now)
{
    struct pace *pace = &pool->pace;
    /* Wall time says who caused the work, but it includes any time that we were preempted. */
    const double busy = wall_time > cpu_time ? (double)cpu_time / (double)wall_time : 1;
    double common = (double)cpu_time;

    list_each(stake, &pool->in_play, struct stake, fold.link) {
        if (!stake->spent)
            continue;
        stake->cost = average_in(stake->cost, busy * (double)stake->spent, 0.25);
        stake->switched_at = now;
        if (stake->pause)
            common -= busy * (double)stake->spent;
    }
    common = fmax(common, 1);
    pace->cost = average_in(pace->cost, common, pace->charges < 4 ? 0.5 : 0.125);
    pace->charges += pace->charges < 4;

    const double earned =
        pace->paid_at ? (double)(now - pace->paid_at) * pool_budget(pool) * pace->cheap_part : 0;
    pace->debt = fmax(0, pace->debt + common - earned);
    pace->paid_at = now;
}

static double pace_random(struct pace *pace)
{
    pace->random = pace->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(pace->random >> 11) / (double)(UINT64_C(1) << 53);
}

/*
 * A command may last only milliseconds, so a new lease starts with slices of a quarter of its age.
 * What they cost beyond the budget is a debt, which makes them grow faster, and which longer slices
 * then pay off.
 */
uint64_t pace_next_end(struct pool *pool, uint64_t now)
{
    struct pace *pace = &pool->pace;

    if (!pace->n_stakes)
        return NEVER;
    const double budget = pool_budget(pool) * fmax(pace->cheap_part, 1 / (double)pace->n_stakes);
    const double debt = pace->debt / budget / SECOND; /* in seconds of budget */

    pace->slice = pace->cost / budget * (1 + fmin(debt / 4, 1));
    if (debt < 10) {
        const double growth = fmax(1, debt) / 4;

        pace->slice = fmin(
            pace->slice, fmax(2 * shortest_slice, (double)time_since(pace->newest, now) * growth));
    }
    pace->slice = fmax(pace->slice, pace->shortest);
    return now + (uint64_t)(pace->slice * (1 + jitter * (2 * pace_random(pace) - 1)));
}

uint64_t pace_nominal_slice(const struct pace *pace)
{
    return (uint64_t)fmax(pace->slice, shortest_slice);
}

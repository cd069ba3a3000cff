/* SPDX-License-Identifier: MIT */
#include "daemon/pool/slice_timer.h"

#include <math.h>
#include <sys/param.h>

#include "daemon/base/time.h"

static const double shortest_slice = MILLISECOND;

/* Slices vary by this much either way, so as not to lock on to a workload's period. */
static const double jitter = 0.2;

/* Slicing may use at most this fraction of the event loop's time, however many CPUs are sliced. */
static const double loop_share = 0.25;

/*
 * Slices are planned to use this fraction of the budget. The rest covers housekeeping and the short
 * slices of new leases.
 */
static const double budget_margin = 0.85;

/* An entry is expensive if switching it costs this many times as much as the cheapest entry. */
static const double expensive_ratio = 8;

/*
 * While the kernel rotates, the broker only reads, to get samples for the error bars. The kernel's
 * interrupts then use most of the budget, so a read is taken to cost each CPU at least this much.
 */
static const double least_read_cost = 600 * MICROSECOND;

/*
 * One read in this many comes only about two rotations after the previous one, to show how high a
 * rate peaks.
 */
enum {
    BRIEF_READ_EVERY = 5,
};

/* A lease that awaits an exec is not switched for this long, so the command gets its slice. */
#define EXEC_EXPECTED_WITHIN (100 * MILLISECOND)

void slice_timer_survey(struct pool *pool)
{
    struct slice_timer *timer = &pool->timer;
    struct cpuset cpus = {0};

    pool->context->n_sliced -= timer->n_entries > 0;
    timer->n_entries = timer->newest = 0;
    timer->switches = false;
    timer->tasks_only = true;
    list_each(entry, &pool->visible, const struct pool_entry, dedup.link) {
        if (!entry->set.allocation.contended)
            continue;
        timer->n_entries++;
        timer->switches |= !entry->set.allocation.rotates;
        timer->newest = MAX(timer->newest, entry->set.opened_at);
        timer->tasks_only &= entry->set.demand.on_task;
        if (!entry->set.demand.on_task)
            cpuset_unite(&cpus, entry->set.demand.cpus);
    }
    if (!timer->n_entries) {
        /*
         * The choice in `slices_all` is kept, or a short command would end before it was made
         * again.
         */
        *timer = (struct slice_timer){.random = timer->random};
        pool->times.slice = 0;
        return;
    }
    pool->context->n_sliced++;
    /* A task lease is assumed to keep one CPU busy. */
    const double n_cpus = MAX(1, cpuset_count(&cpus));
    timer->budget =
        budget_margin * fmin(n_cpus * pool->context->settings->slice_budget, loop_share);
    timer->shortest = timer->switches ? shortest_slice : 2.25 * (double)pool->source->rotation;
}

static double pool_budget(const struct pool *pool)
{
    return pool->timer.budget / MAX(1, pool->context->n_sliced);
}

/*
 * Each lease has an equal part of the budget. A lease that costs far more to switch than the rest,
 * as with a thousand threads, is switched less often, so that it does not lengthen everyone's
 * slices.
 */
void slice_timer_freeze(struct pool *pool, uint64_t now)
{
    struct slice_timer *timer = &pool->timer;
    const double part = timer->n_entries ? pool_budget(pool) / (double)timer->n_entries : 0;
    double cheapest = INFINITY;

    list_each(entry, &pool->visible, const struct pool_entry, dedup.link)
        if (entry->set.allocation.contended && entry->cost > 0)
            cheapest = fmin(cheapest, entry->cost);
    timer->cheap_part = 1;
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        const bool is_expensive = part > 0 && entry->set.allocation.contended &&
                                  entry->cost > expensive_ratio * cheapest &&
                                  entry->cost > part * timer->shortest;

        entry->pause = is_expensive ? (uint64_t)(entry->cost / part) : 0;
        timer->cheap_part -= is_expensive ? 1 / (double)timer->n_entries : 0;
        entry->set.demand.frozen = now < entry->switched_at + entry->pause ||
                                   (entry->set.awaits_exec && entry->set.is_open &&
                                    now < entry->set.opened_at + EXEC_EXPECTED_WITHIN);
    }
}

/*
 * The broker's slices give better estimates if they can be much shorter than the kernel's rotation
 * interval. Switching is assumed to cost about three times as much as reading. If it proves to cost
 * more, the kernel takes over again for good.
 */
bool slice_timer_reconsider(struct pool *pool)
{
    struct slice_timer *timer = &pool->timer;
    const double rotation = (double)pool->source->rotation;

    if (timer->charges < 3 || timer->gave_up || (timer->switches && !pool->input.slices_all))
        return false;
    const double affordable = timer->cost / pool_budget(pool);
    if (pool->input.slices_all)
        timer->gave_up = affordable > 0.75 * rotation || !timer->tasks_only;
    else if (!timer->tasks_only || fmax(3 * affordable, shortest_slice) > 0.6 * rotation)
        return false;
    if (pool->input.slices_all && !timer->gave_up)
        return false;
    pool->input.slices_all = !timer->gave_up;
    timer->charges = 0;
    return true;
}

static double average_in(double average, double sample, double weight)
{
    return average > 0 ? average + weight * (sample - average) : sample;
}

void slice_timer_charge(struct pool *pool, uint64_t cpu_time, uint64_t wall_time, uint64_t now)
{
    struct slice_timer *timer = &pool->timer;
    /*
     * Wall time shows which entry caused the work, but includes time off the CPU, so it is scaled
     * down.
     */
    const double busy = wall_time > cpu_time ? (double)cpu_time / (double)wall_time : 1;
    double common = (double)cpu_time;

    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        if (!entry->spent)
            continue;
        entry->cost = average_in(entry->cost, busy * (double)entry->spent, 0.25);
        entry->switched_at = now;
        if (entry->pause)
            common -= busy * (double)entry->spent;
    }
    common = fmax(common, 1);
    timer->cost = average_in(timer->cost, common, timer->charges < 4 ? 0.5 : 0.125);
    timer->n_reads += !timer->switches;
    timer->charges += timer->charges < 4;

    const double earned =
        timer->paid_at ? (double)(now - timer->paid_at) * pool_budget(pool) * timer->cheap_part : 0;
    timer->debt = fmax(0, timer->debt + common - earned);
    timer->paid_at = now;
}

static double slice_timer_random(struct slice_timer *timer)
{
    timer->random = timer->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(timer->random >> 11) / (double)(UINT64_C(1) << 53);
}

/*
 * A command may last only milliseconds, so a new lease starts with slices of a quarter of its age.
 * Their cost beyond the budget is a debt. The debt makes the slices grow faster, and longer slices
 * then pay it off.
 */
uint64_t slice_timer_next_end(struct pool *pool, uint64_t now)
{
    struct slice_timer *timer = &pool->timer;

    if (!timer->n_entries)
        return NEVER;
    const double budget = pool_budget(pool) * fmax(timer->cheap_part, 1 / (double)timer->n_entries);
    const double debt = timer->debt / budget / SECOND; /* in seconds of budget */

    pool->times.slice = timer->cost / budget * (1 + fmin(debt / 4, 1));
    if (!timer->switches)
        pool->times.slice = fmax(pool->times.slice * BRIEF_READ_EVERY / (BRIEF_READ_EVERY - 1),
                                 least_read_cost / pool->context->settings->slice_budget);
    if (debt < 10) {
        const double growth = fmax(1, debt) / 4;

        pool->times.slice =
            fmin(pool->times.slice,
                 fmax(2 * shortest_slice, (double)time_since(timer->newest, now) * growth));
    }
    pool->times.slice = fmax(pool->times.slice, timer->shortest);

    const bool is_brief =
        !timer->switches && timer->n_reads % BRIEF_READ_EVERY == BRIEF_READ_EVERY - 1;
    const double length = is_brief ? timer->shortest : pool->times.slice;
    return now + (uint64_t)(length * (1 + jitter * (2 * slice_timer_random(timer) - 1)));
}

uint64_t slice_timer_nominal_slice(const struct pool *pool)
{
    return (uint64_t)fmax(pool->times.slice, shortest_slice);
}

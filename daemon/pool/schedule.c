/* SPDX-License-Identifier: MIT */
#include "daemon/pool/schedule.h"

#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/plan.h"
#include "daemon/arbiter/slice.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/dedup.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/outsiders.h"
#include "daemon/pool/packs.h"
#include "daemon/pool/probe.h"
#include "daemon/pool/shift.h"
#include "daemon/pool/slice_timer.h"
#include "daemon/pool/switch.h"

enum {
    BACKOFF_MAX = 16,
};

static bool eventset_is_changing(const struct eventset *set)
{
    if (!set->is_open)
        return false;
    eventset_each_counter(counter, set)
        if (counter->wanted != counter->on)
            return true;
    return set->backup_clock && set->backup_clock->wanted != set->backup_clock->on;
}

/*
 * Scaling assumes that a group's share is constant between two reads. So a rotated eventset must be
 * read when its share changes.
 */
static bool eventset_share_has_changed(const struct eventset *set)
{
    return set->is_open && set->rotated &&
           fabs(set->allocation.groups[0].share - set->share) > 0.01;
}

static bool group_can_take_over(const struct perf_group *stopping,
                                const struct perf_group *starting)
{
    const struct target *a = stopping->spec.target, *b = starting->spec.target;

    return stopping->spec.cpu == starting->spec.cpu && stopping->width >= starting->width &&
           (a && b ? a->pid == b->pid && a->task == b->task : a == b);
}

static struct perf_group *pool_find_successor(const struct pool *pool,
                                              const struct perf_group *stopping)
{
    list_each(entry, &pool->visible, const struct pool_entry, dedup.link) {
        const struct eventset_cpu *on_cpu =
            entry->set.switching ? eventset_find_cpu(&entry->set, stopping->spec.cpu) : NULL;

        for (size_t g = 0; on_cpu && g < entry->set.n_groups; g++) {
            const struct group_counter *counter = on_cpu->readers[g].counter;

            if (counter->wanted && !counter->on &&
                group_can_take_over(stopping, counter->perf_group))
                return counter->perf_group;
        }
    }
    return NULL;
}

/*
 * A watchpoint hit costs microseconds, so a target can run a thousand times faster while no debug
 * register is set. The registers are therefore handed over singly, so that some are always set.
 */
static void pool_entry_hand_over(struct pool_entry *entry, uint64_t epoch)
{
    eventset_each_counter(counter, &entry->set) {
        if (!entry->set.is_open || !counter->on || counter->wanted)
            continue;
        struct perf_group *successor = pool_find_successor(entry->pool, counter->perf_group);

        if (!successor)
            continue;
        perf_group_disable(counter->perf_group, epoch);
        perf_group_enable(successor);
        successor->epoch = epoch; /* skips its read: it has counted too little so far */
    }
}

/*
 * A pin that the broker had turned off is read after it is enabled, and not before. The next read
 * would otherwise blame an outsider for the time between this read and the enable.
 */
static bool pool_entry_is_read_after_enable(const struct pool_entry *entry)
{
    const struct eventset *set = &entry->set;

    return set->demand.mode == DEMAND_PINNED && set->switching &&
           (set->was_denied || set->exceeded_budget);
}

static void pool_entry_read_counts(struct pool_entry *entry, uint64_t epoch)
{
    if (entry->is_active && !pool_entry_is_read_after_enable(entry))
        (entry->set.switching ? pool_entry_read : pool_entry_read_quickly)(entry, epoch);
}

static void pool_entry_enable_if_pinned(struct pool_entry *entry, UNUSED uint64_t epoch)
{
    if (entry->set.demand.mode != DEMAND_PINNED)
        return;
    pool_entry_enable(entry);
    if (entry->is_active && pool_entry_is_read_after_enable(entry))
        pool_entry_read(entry, ++entry->context->counters.epoch);
}

static void pool_entry_enable_if_flexible(struct pool_entry *entry, UNUSED uint64_t epoch)
{
    if (entry->set.demand.mode != DEMAND_PINNED)
        pool_entry_enable(entry);
}

/*
 * If a switch leaves the backup clock off, the flexible events check the reference clock instead.
 * That check needs one more read, which takes the clock before the events.
 */
static void pool_entry_recheck_clock(struct pool_entry *entry, UNUSED uint64_t epoch)
{
    struct eventset *set = &entry->set;

    if (!entry->is_active || !set->switching || !set->backup_clock || set->backup_clock->on)
        return;
    pool_entry_read(entry, ++entry->context->counters.epoch);
    for (size_t c = 0; c < set->n_cpus; c++)
        set->cpus[c].switched = false;
}

enum selection {
    SWITCHING,
    SWITCHING_OR_ROTATING,
    ALL_VISIBLE,
};

/* Takes one step of a switch for the selected entries, and charges each the time that it took. */
static void pool_take_step(struct pool *pool,
                           void (*step)(struct pool_entry *entry, uint64_t epoch),
                           enum selection selection, uint64_t epoch)
{
    struct pmu *pmu = pool->context->backend->pmu;

    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        const bool rotates = entry->set.allocation.rotates && !entry->set.demand.frozen;

        if (!entry->set.switching && selection != ALL_VISIBLE &&
            !(selection == SWITCHING_OR_ROTATING && rotates))
            continue;
        const uint64_t start = pmu_now(pmu);
        step(entry, epoch);
        entry->spent += pmu_now(pmu) - start;
    }
}

static void pool_choose_wanted(struct pool *pool)
{
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        pool_entry_want_nothing(entry);
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        pool_entry_want(entry);
}

static void pool_switch(struct pool *pool, bool new_plan)
{
    const uint64_t epoch = ++pool->context->counters.epoch;
    const bool only_reads = !new_plan && !pool->timer.switches;

    if (!only_reads)
        pool_choose_wanted(pool);
    if (new_plan)
        pool_regroup(pool, epoch);
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        entry->set.switching |= !only_reads && eventset_is_changing(&entry->set);
        entry->set.switching |= new_plan && eventset_share_has_changed(&entry->set);
        entry->spent = 0;
    }

    const enum selection selection = new_plan ? ALL_VISIBLE : SWITCHING;
    if (pool->input.by_open && !new_plan)
        pool_take_step(pool, pool_entry_hand_over, selection, epoch);
    pool_take_step(pool, pool_entry_disable, selection, epoch);
    if (new_plan)
        list_each(entry, &pool->visible, const struct pool_entry, dedup.link)
            pool_entry_refill(entry);
    pool_take_step(pool, pool_entry_read_counts, new_plan ? SWITCHING : SWITCHING_OR_ROTATING,
                   epoch);
    /* Pins come first, because they would displace flexible events that had just started. */
    pool_take_step(pool, pool_entry_enable_if_pinned, selection, epoch);
    pool_take_step(pool, pool_entry_enable_if_flexible, selection, epoch);
    pool_take_step(pool, pool_entry_recheck_clock, selection, epoch);
}

/* If an entry found the PMU fuller than planned, the next plan allows for an outsider. */
static void pool_end_switch(struct pool *pool)
{
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        entry->set.switching = false;
        if (entry->crowded) {
            entry->crowded = false;
            pool->pin_failed |= pool->kind == POOL_UNCORE;
            pool_invalidate(pool);
            if (!pool_remeasure(pool, entry->set.demand.cpus) &&
                entry->set.demand.mode == DEMAND_FLEXIBLE)
                entry->set.demand.pressure =
                    MIN(entry->set.demand.pressure + 1, pool->constraints.model.counters);
        }
    }
}

/* Replaces the pool's plan and allocations with those for its present demands. */
static int pool_run_arbiter(struct pool *pool)
{
    const struct pool_demand *input = pool_arbiter_input(pool);

    if (!input)
        return -ENOMEM;
    return plan_new(&pool->plan, input, pool->allocations, slice_timer_nominal_slice(pool));
}

static int pool_make_plan(struct pool *pool)
{
    const uint64_t now = pmu_now(pool->context->backend->pmu);

    pool->pack_failed = false;
    pool_end_shift(pool);
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        eventset_check_exec(&entry->set);

    dedup_hide_duplicates(pool);
    pool_prepare_packs(pool);
    pool->charged_at = now;
    do {
        slice_timer_freeze(pool, now);
        if (pool_run_arbiter(pool) < 0) {
            pool->times.next_slice_at = now + 100 * MILLISECOND;
            return -ENOMEM;
        }
    } while (dedup_show_contended(pool));
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        if (entry->set.met_pins < entry->set.allocation.meets_pins ||
            entry->set.rotated < entry->set.allocation.rotates)
            eventset_note_change(&entry->set);
        entry->set.met_pins |= entry->set.allocation.meets_pins;
        entry->set.rotated |= entry->set.allocation.rotates;
    }
    pool_switch(pool, true);
    cpuset_each(cpu, &pool->vacated_cpus)
        pool_force_resched(pool, cpu);
    pool->vacated_cpus = (struct cpuset){0};
    slice_timer_survey(pool);
    if (pool->times.next_slice_at <= now)
        pool->times.stalled_time = slice_times_stalled(&pool->times, pool->context->backend->pmu);
    /* A stream of requests must not put off the slice's end for ever. */
    const uint64_t end = slice_timer_next_end(pool, pmu_now(pool->context->backend->pmu));
    pool->times.next_slice_at = end == NEVER || pool->times.next_slice_at <= now
                                    ? end
                                    : MIN(end, pool->times.next_slice_at);
    pool_end_switch(pool);
    return 1;
}

int pool_replan(struct pool *pool)
{
    int result = pool->plan ? 0 : pool_make_plan(pool);

    while (result > 0 && pool->pack_failed) {
        pool_invalidate(pool);
        result = pool_make_plan(pool);
    }
    return result;
}

int pool_preempt_early(struct pool *pool)
{
    const uint64_t epoch = ++pool->context->counters.epoch;

    pool_invalidate(pool);
    if (pool_run_arbiter(pool) < 0)
        return -ENOMEM;
    pool_choose_wanted(pool);
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        entry->set.switching = entry->set.demand.mode == DEMAND_PINNED &&
                               entry->set.allocation.is_denied && eventset_is_changing(&entry->set);
    pool_take_step(pool, pool_entry_disable, SWITCHING, epoch);
    pool_take_step(pool, pool_entry_read_counts, SWITCHING, epoch);
    pool_end_switch(pool);
    pool_invalidate(pool);
    return 0;
}

uint64_t pool_deadline(const struct pool *pool)
{
    return MIN(pool->times.next_slice_at, pool->shift_ends_at);
}

uint64_t pool_next_slice(struct pool *pool, uint64_t cpu_time)
{
    struct pmu *pmu = pool->context->backend->pmu;
    const uint64_t now = pmu_now(pmu);

    pool_end_shift(pool);
    if (now < pool->times.next_slice_at) {
        const uint64_t after = pmu->ops->cpu_time(pmu);

        pool->shift_cost = after - cpu_time;
        return after;
    }
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        eventset_check_exec(&entry->set);
    slice_timer_freeze(pool, now);
    if (pool->timer.switches) {
        plan_charge(pool->plan, now - pool->charged_at);
        plan_choose(pool->plan, slice_timer_nominal_slice(pool));
    }
    pool->charged_at = now;
    pool_switch(pool, false);
    pool_start_shift(pool);

    const uint64_t after = pmu->ops->cpu_time(pmu), end = pmu_now(pmu);
    slice_timer_charge(pool, after - cpu_time + pool->shift_cost, end - now, end);
    pool->shift_cost = 0;
    pool->times.stalled_time = slice_times_stalled(&pool->times, pmu);
    pool->times.next_slice_at = slice_timer_next_end(pool, end);
    if (slice_timer_reconsider(pool))
        pool_invalidate(pool);
    pool_end_switch(pool);
    return after;
}

/*
 * A probe briefly displaces flexible events, so known outsiders are probed again only on the CPUs
 * where a lease is short of counters. The NMI watchdog is an outsider on every CPU.
 */
static void pool_recheck_outsiders(struct pool *pool, const struct cpuset *short_cpus)
{
    struct cpuset cpus = cpuset_is_empty(short_cpus) ? *short_cpus : pool_outside_cpus(pool);

    cpuset_intersect(&cpus, short_cpus);
    const bool only_suspicion = cpuset_is_empty(&cpus);
    cpuset_unite(&cpus, &pool->suspect_cpus);
    if (cpuset_is_empty(&cpus)) {
        pool->recheck_backoff = pool->recheck_wait = 0;
    } else if (pool->recheck_wait && only_suspicion) {
        pool->recheck_wait--;
    } else {
        pool->recheck_backoff =
            pool_remeasure(pool, &cpus) ? 0 : MIN(2 * pool->recheck_backoff + 1, BACKOFF_MAX);
        pool->recheck_wait = pool->recheck_backoff;
    }
}

void pool_do_housekeeping(struct pool *pool)
{
    const uint64_t epoch = ++pool->context->counters.epoch;
    struct cpuset short_cpus = {0};

    list_each(entry, &pool->entries, struct pool_entry, link) {
        struct demand *demand = &entry->set.demand;

        if (entry->is_active && !entry->set.allocation.contended)
            pool_entry_read(entry, epoch);
        if (pool_entry_is_stalled(entry))
            pool_invalidate(pool);
        if (demand->pressure) {
            pool_invalidate(pool);
            demand->pressure--;
        }
        if (demand->state == DEMAND_QUEUED || entry->set.allocation.contended)
            cpuset_unite(&short_cpus, demand->cpus);
        else if (!entry->is_healthy)
            cpuset_unite(&short_cpus, entry->set.allocation.is_denied
                                          ? allocation_denied(&entry->set.allocation)
                                          : demand->cpus);
    }
    pool_check_watchdog(pool);
    pool_recheck_outsiders(pool, &short_cpus);
    pool_end_switch(pool);
}

/* SPDX-License-Identifier: MIT */
#include "daemon/pool/switch.h"

#include "daemon/arbiter/plan.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/branch_recorder.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/packs.h"

void pool_entry_want_nothing(struct pool_entry *entry)
{
    eventset_each_counter(counter, &entry->set)
        counter->wanted = counter->wanted_pinned = false;
}

/*
 * From Linux 6.2, a switch to a task that has any pin restarts the CPU's flexible groups on every
 * PMU. An uncore counter would miss what the other CPUs do meanwhile, so flexible uncore groups are
 * pinned while they all fit.
 */
static bool pool_entry_wants_pinning(const struct pool_entry *entry)
{
    return entry->set.demand.mode == DEMAND_PINNED ||
           (entry->pool && entry->pool->kind == POOL_UNCORE && !entry->set.allocation.contended &&
            !entry->pool->pin_failed);
}

void pool_entry_want(struct pool_entry *entry)
{
    for (size_t c = 0; c < entry->set.n_cpus; c++) {
        const struct eventset_cpu *on_cpu = &entry->set.cpus[c];

        if (!eventset_may_run_on(&entry->set, on_cpu->cpu))
            continue;
        for (size_t g = 0; g < entry->set.n_groups; g++) {
            struct group_counter *counter = on_cpu->readers[g].counter;

            if (entry->pool && !plan_runs(entry->pool->plan, &entry->set.demand, g, on_cpu->cpu))
                continue;
            counter->wanted = true;
            counter->wanted_pinned |= pool_entry_wants_pinning(entry);
        }
    }
    if (entry->set.backup_clock)
        entry->set.backup_clock->wanted = eventset_needs_backup_clock(&entry->set);
}

/*
 * A shared group is pinned in the kernel if any lease pins it. When the last pin leaves, the group
 * stays pinned while that harms nobody, because reopening it costs its flexible readers a gap.
 */
static void group_counter_match_pinning(const struct group_counter *counter,
                                        const struct pool_entry *entry)
{
    struct perf_group *group = counter->perf_group;

    if (!entry->pool || group->spec.target || group->spec.by_open)
        return;
    if (counter->wanted_pinned && !group->spec.pinned) {
        perf_group_repin(group, true, !entry->pool->resets_at_open);
    } else if (!counter->wanted_pinned && group->spec.pinned &&
               entry->set.demand.mode == DEMAND_FLEXIBLE &&
               (entry->set.allocation.contended || entry->pool->has_task_pins ||
                entry->pool->pin_failed)) {
        eventset_note_vacancy(&entry->set, counter);
        perf_group_repin(group, false, false);
    }
}

void pool_entry_disable(struct pool_entry *entry, uint64_t epoch)
{
    if (!entry->set.is_open)
        return;
    eventset_each_counter(counter, &entry->set) {
        if (!counter->wanted)
            eventset_note_vacancy(&entry->set, counter);
        perf_group_disable(counter->perf_group, epoch);
        if (!counter->wanted_pinned)
            group_counter_match_pinning(counter, entry);
    }
    if (entry->set.backup_clock)
        perf_group_disable(entry->set.backup_clock->perf_group, epoch);
}

/* The time since the last read passed with the CPU offline, so it is not a new loss. */
static void eventset_cpu_note_return(const struct pool_entry *entry, struct eventset_cpu *on_cpu)
{
    for (size_t g = 0; g < entry->set.n_groups; g++)
        if (on_cpu->readers[g].counter->perf_group->is_offline)
            return;
    for (size_t g = 0; g < entry->set.n_groups; g++)
        on_cpu->readers[g].was_wanted = false;
    on_cpu->offline = on_cpu->losing = false;
    on_cpu->is_new = true;
}

/*
 * The backup clock is compared with the reference clocks afresh each time that it starts. Time that
 * the reference clocks gained while it was off could otherwise hide a later loss. Time that the
 * backup clock gained, in a child that missed the disable during a fork, could look like a loss.
 */
static void pool_entry_enable_backup_clock(const struct pool_entry *entry)
{
    const struct group_counter *clock = entry->set.backup_clock;

    if (!clock || clock->on || !clock->wanted)
        return;
    perf_group_enable(clock->perf_group);
    eventset_rebase_backup_clock(&entry->set);
}

void pool_entry_enable(struct pool_entry *entry)
{
    if (!entry->set.is_open)
        return;
    pool_entry_enable_backup_clock(entry);
    if (demand_branch_filter(&entry->set.demand))
        pool_entry_reset_lbr_and_enable(entry);

    for (size_t c = 0; c < entry->set.n_cpus; c++) {
        struct eventset_cpu *on_cpu = &entry->set.cpus[c];

        if (!entry->set.demand.on_task &&
            !cpuset_has(&entry->context->backend->online_cpus, on_cpu->cpu))
            continue;
        eventset_cpu_start_clocks(on_cpu);
        for (size_t g = 0; g < entry->set.n_groups; g++) {
            const struct group_counter *counter = on_cpu->readers[g].counter;

            group_counter_match_pinning(counter, entry);
            perf_group_enable(counter->perf_group);
            entry->crowded |=
                entry->pool && counter->wanted && counter->perf_group->error == -ENOSPC;
            if (counter->perf_group->error == -EINVAL && entry->set.demand.is_packable &&
                perf_group_is_pack(counter->perf_group))
                pool_entry_refuse_packs(entry);
        }
        if (on_cpu->offline)
            eventset_cpu_note_return(entry, on_cpu);
    }
}

bool pool_entry_is_stalled(const struct pool_entry *entry)
{
    eventset_each_counter(counter, &entry->set)
        if (entry->set.is_open && counter->wanted && !counter->perf_group->is_open &&
            !counter->perf_group->is_offline)
            return true;
    return entry->lbr_reset_failed;
}

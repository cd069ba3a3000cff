/* SPDX-License-Identifier: MIT */
#include "daemon/pool/shift.h"

#include "daemon/base/time.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/perf_group_switch.h"

/*
 * A slice shorter than this, as a new lease has, gets no shift: the dummy would stay for most of
 * it.
 */
#define SHORTEST_SHIFTED_SLICE (8 * MILLISECOND)

/* Before Linux 6.2 each dummy's open waits for an RCU grace period, so the opens are spread out. */
#define OPENS_TAKE_AT_MOST (2 * MILLISECOND)

/* A task's backup clock is off while the kernel rotates, so it can serve as the dummy. */
static bool eventset_start_shift(struct eventset *set, struct cpuset *shifted, uint64_t opens_end)
{
    bool started = set->backup_clock && !set->backup_clock->wanted &&
                   perf_group_start_shift(set->backup_clock->perf_group);

    for (size_t c = 0; !set->demand.on_task && c < set->n_cpus; c++) {
        struct eventset_cpu *on_cpu = &set->cpus[c];
        const bool is_open = on_cpu->shifter && on_cpu->shifter->perf_group->is_open;

        if (cpuset_has(shifted, on_cpu->cpu) || on_cpu->offline ||
            (!is_open && pmu_now(set->spec.context->backend->pmu) > opens_end) ||
            eventset_cpu_open_shifter(set, on_cpu) < 0)
            continue;
        started |= perf_group_start_shift(on_cpu->shifter->perf_group);
        if (!on_cpu->in_cgroup)
            cpuset_add(shifted, on_cpu->cpu);
    }
    return started;
}

void pool_start_shift(struct pool *pool)
{
    const uint64_t opens_end = pmu_now(pool->context->backend->pmu) + OPENS_TAKE_AT_MOST;
    struct cpuset shifted = {0};
    bool started = false;

    if (pool->kind != POOL_CORE || pool->times.rotation != MILLISECOND ||
        pool->times.slice < SHORTEST_SHIFTED_SLICE)
        return;
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        if (entry->is_active && entry->set.allocation.rotates && !entry->set.demand.frozen)
            started |= eventset_start_shift(&entry->set, &shifted, opens_end);
    if (started)
        pool->shift_ends_at = pmu_now(pool->context->backend->pmu) + 3 * MILLISECOND / 2;
}

void pool_end_shift(struct pool *pool)
{
    if (pool->shift_ends_at == NEVER)
        return;
    pool->shift_ends_at = NEVER;
    list_each(entry, &pool->visible, const struct pool_entry, dedup.link) {
        if (entry->set.backup_clock)
            perf_group_end_shift(entry->set.backup_clock->perf_group);
        for (size_t c = 0; c < entry->set.n_cpus; c++)
            if (entry->set.cpus[c].shifter)
                perf_group_end_shift(entry->set.cpus[c].shifter->perf_group);
    }
}

void pool_entry_refill(const struct pool_entry *entry)
{
    const struct eventset *set = &entry->set;

    if (set->backup_clock && set->rotated && !set->allocation.rotates &&
        perf_group_start_shift(set->backup_clock->perf_group))
        perf_group_end_shift(set->backup_clock->perf_group);
}

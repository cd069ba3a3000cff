/* SPDX-License-Identifier: MIT */
#include "daemon/pool/probe.h"

#include <unistd.h>

#include "daemon/base/open_error.h"
#include "daemon/counter/perf_group.h"

/*
 * When an event leaves, the kernel neither refills its counter nor moves the other events. On Arm,
 * that can leave cycles on a general counter while the cycle counter is free, or split a pair, so
 * that events which the plan has room for do not fit. Enabling a pinned group, even one with no
 * hardware event enabled, makes the kernel reschedule them all.
 */
void pool_force_resched(const struct pool *pool, int cpu)
{
    struct pmu *pmu = pool->context->backend->pmu;
    struct pmu_open open = {.encoding = &encoding_dummy,
                            .task = -1,
                            .cpu = cpu,
                            .leader = -1,
                            .flags = PMU_PINNED | PMU_DISABLED};

    if (pool->kind != POOL_CORE || list_is_empty(&pool->entries) ||
        !cpuset_has(&pool->context->backend->usable_cpus, cpu))
        return;
    const int leader = pmu->ops->open(pmu, &open);
    if (leader < 0)
        return;
    open.encoding = &pool->constraints.probe_event;
    open.leader = leader;
    open.flags = PMU_DISABLED;
    const int sibling = pmu->ops->open(pmu, &open);
    if (sibling >= 0) {
        pmu->ops->enable(pmu, leader, true);
        pmu->ops->close(pmu, sibling, pool->constraints.probe_event.type);
    }
    pmu->ops->close(pmu, leader, encoding_dummy.type);
}

/* The kernel does not by itself reschedule the flexible events that a probe has displaced. */
void pool_end_probes(const struct pool *pool, int cpu)
{
    bool may_have_displaced = false;

    list_each(entry, &pool->visible, const struct pool_entry, dedup.link)
        may_have_displaced |= entry->set.is_open && !entry->set.demand.on_task &&
                              entry->set.demand.mode == DEMAND_FLEXIBLE;
    if (may_have_displaced)
        pool_force_resched(pool, cpu);
}

/*
 * The probe event's code is arbitrary, and could make an uncore driver write to a register that
 * does not exist. Such a PMU is probed with a known event instead.
 */
const struct encoding *pool_runnable_probe_event(const struct pool *pool)
{
    const struct known_event *example = &pool->constraints.examples[UNCONSTRAINED];

    if (pool->can_run_probe_event)
        return &pool->constraints.probe_event;
    return load_size(&example->load) && !example->load.n_values ? &example->encoding : NULL;
}

bool pool_can_be_probed(const struct pool *pool)
{
    return pool->measured && !pool->overridden && pool_runnable_probe_event(pool) &&
           pool->constraints.model.counters < POOL_COUNTERS_MAX;
}

int pool_probe_copies(struct pool *pool, const struct encoding *event, size_t n, int cpu)
{
    const struct trial trial = trial_of(event, n);

    return constraints_probe(&pool->constraints, &trial, cpu);
}

int pool_count_running(struct pool *pool)
{
    const int ran = pool_probe_copies(pool, &pool->constraints.probe_event, POOL_COUNTERS_MAX,
                                      pool->constraints.site.cpu);
    return errno_is_unsupported(ran) ? 0 : ran;
}

struct load pool_running_pins(struct pool *pool, int cpu)
{
    const uint64_t epoch = ++pool->context->counters.epoch;
    struct load load = {0};

    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        const bool is_here =
            demand_is_cpu_wide(&entry->set.demand) || (entry->cgroup && entry->cgroup->has_broker);
        const struct eventset_cpu *on_cpu = is_here ? eventset_find_cpu(&entry->set, cpu) : NULL;

        for (size_t g = 0; on_cpu && g < entry->set.n_groups; g++) {
            struct perf_group *group = on_cpu->readers[g].counter->perf_group;

            if (!group || !(group->spec.pinned || group->spec.by_open) || group->epoch == epoch)
                continue;
            perf_group_read(group, epoch);
            if (group->leader_on && !group->unreadable)
                load_add(&load, &entry->set.demand.groups[g].load);
        }
    }
    load.filter = 0;
    return load;
}

/* The broker's current CPU is preferred, because probing it needs no migration. */
int pool_nearest_cpu(const struct pool *pool, const struct cpuset *among)
{
    struct pmu *pmu = pool->context->backend->pmu;
    const int here = pmu->ops->current_cpu(pmu);
    struct cpuset cpus = *among;

    cpuset_intersect(&cpus, &pool->context->backend->usable_cpus);
    return cpuset_has(&cpus, here) ? here : cpuset_next(&cpus, -1);
}

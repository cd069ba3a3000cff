/* SPDX-License-Identifier: MIT */
#include "daemon/lease/hotplug.h"

#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/standing.h"
#include "daemon/pmu/bpf_counter.h"

/* Gives those of `cpus` that the lease should have, and has not. */
static struct cpuset lease_missing_among(const struct lease *lease, struct cpuset cpus)
{
    if (*lease->request.cpus)
        return (struct cpuset){0};
    cpuset_subtract(&cpus, &lease->broker->settings->excluded_cpus);
    cpuset_subtract(&cpus, &lease->cpus);
    return cpus;
}

bool lease_lacks_cpus(const struct lease *lease)
{
    struct broker *broker = lease->broker;
    struct cpuset cpus = lease_missing_among(lease, broker->pmu->possible_cpus);

    if (cpuset_is_empty(&cpus))
        return false;
    /* The kernel announces a CPU only after tasks have begun to run there. */
    broker->pmu->ops->online_cpus(broker->pmu, &cpus);
    broker->pmu->ops->take_arrivals(broker->pmu, &broker->arrived_cpus);
    if (!cpuset_equal(&cpus, &broker->online_cpus) || !cpuset_is_empty(&broker->arrived_cpus))
        broker->cpus_are_stale = broker->unsettled = true;
    cpuset_unite(&cpus, &broker->arrived_cpus);
    cpus = lease_missing_among(lease, cpus);
    return !cpuset_is_empty(&cpus);
}

/* Rows, rings and inherited events are fixed at the grant, and so are the core types. */
static bool lease_can_extend_to(const struct lease *lease, int cpu)
{
    bool uses_core = false, has_core_type = false;

    if (lease->target || lease->sampler || lease->trace || (lease->request.flags & PMUC_PER_CPU))
        return false;
    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct pool *pool = lease->stakes[s]->pool;

        uses_core |= pool && pool->kind == POOL_CORE;
        has_core_type |= pool && pool->kind == POOL_CORE && cpuset_has(&pool->market.cpus, cpu);
    }
    return has_core_type || !uses_core;
}

/* An uncore PMU is opened once for each package, on whichever CPU read it then. */
static bool stake_needs_cpu(const struct stake *stake, int cpu)
{
    const struct pool *pool = stake->pool;

    if (!pool || pool->kind != POOL_UNCORE)
        return !cpuset_has(&stake->bid.cpus, cpu) && (!pool || cpuset_has(&pool->market.cpus, cpu));
    cpuset_each(other, &stake->bid.cpus)
        if (catalog_find_reader(pool->broker->catalog, pool->source, other) == cpu)
            return false;
    return cpuset_has(&pool->source->cpus, cpu);
}

static void lease_extend_to(struct lease *lease, int cpu)
{
    int error = 0;

    portions_account(lease, ++lease->broker->epoch);
    for (size_t s = 0; !error && s < lease->n_stakes; s++)
        if (stake_needs_cpu(lease->stakes[s], cpu))
            error = stake_add_cpu(lease->stakes[s], cpu);
    if (!error)
        cpuset_add(&lease->cpus, cpu);
    portions_rebase(lease);
}

void broker_follow_hotplug(struct broker *broker)
{
    const uint64_t epoch = ++broker->epoch;

    catalog_refresh(broker->catalog);
    broker_update_cpus(broker);
    broker->pmu->ops->take_arrivals(broker->pmu, &broker->arrived_cpus);
    broker->tasks->cpus_arrived |= !cpuset_is_empty(&broker->arrived_cpus);
    if (broker->bpf_counter)
        broker->bpf_counter->ops->follow_cpus(broker->bpf_counter);
    standing_follow_cpus(broker);
    list_each(lease, &broker->leases, struct lease, link) {
        const struct cpuset missing = lease_missing_among(lease, broker->usable_cpus);

        if (lease->state == LEASE_ACTIVE)
            lease_audit(lease);
        if (lease->state == LEASE_ACTIVE || lease->state == LEASE_QUEUED)
            cpuset_each(cpu, &missing)
                if (lease_can_extend_to(lease, cpu))
                    lease_extend_to(lease, cpu);
        /* The kernel drops a CPU's events when it goes offline, and does not bring them back. */
        for (size_t s = 0; lease->state == LEASE_ACTIVE && s < lease->n_stakes; s++) {
            struct stake *stake = lease->stakes[s];

            if (stake->bid.on_task)
                continue;
            stake_account(stake, epoch);
            stake_drop_offline(stake);
            if (!stake->pool) {
                stake_make_wishes(stake);
                stake_raise(stake);
            }
        }
        lease_review(lease);
    }
    broker->arrived_cpus = (struct cpuset){0};
    broker->cpus_are_stale = false;
    standing_start_missing(broker);
}

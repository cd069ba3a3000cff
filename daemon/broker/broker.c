/* SPDX-License-Identifier: MIT */
#include "daemon/broker/broker.h"

#include <stdlib.h>
#include <sys/param.h>

#include "daemon/base/open_error.h"
#include "daemon/broker/cgroup_watch.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/detach.h"
#include "daemon/broker/end.h"
#include "daemon/broker/grant.h"
#include "daemon/broker/hotplug.h"
#include "daemon/broker/labels.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/read.h"
#include "daemon/broker/replace.h"
#include "daemon/broker/rotation.h"
#include "daemon/broker/standing.h"
#include "daemon/broker/tie.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/trace.h"
#include "daemon/pool/schedule.h"
#include "daemon/pool/switch.h"

#define HOUSEKEEPING_EVERY (1050 * MILLISECOND)

/* A driver announces its PMU before it has put the PMU's events in sysfs. */
#define RESCAN_AFTER (100 * MILLISECOND)

enum {
    WAKES_PER_MEASURE = 16,
};

/* The test uses an event that does not exist, because opening the first task event is slow. */
static bool pmu_counts_kernel(struct pmu *pmu)
{
    struct encoding event = encoding_dummy;
    int refusal = 0;

    event.exclude = 0;
    event.config = PERF_COUNT_SW_MAX + 1000; /* the kernel checks the rights before the code */
    pmu->ops->validate(pmu, &event, 1, (struct pmu_site){.cpu = -1}, &refusal);
    return refusal != -EACCES && refusal != -EPERM;
}

int broker_new(struct broker **broker, struct backend *backend, struct catalog *catalog,
               const struct settings *settings)
{
    struct broker *made = malloc(sizeof *made);

    if (!made)
        return -ENOMEM;
    *made = (struct broker){
        .backend = backend,
        .context = {backend, catalog, settings,
                    .counters = {backend, .descriptors = &made->quotas.descriptors}},
        .pools.context = &made->context,
        .housekeeping_at = NEVER,
        .flush_at = NEVER,
        .rescan_at = NEVER,
    };
    backend->counts_kernel = pmu_counts_kernel(backend->pmu);
    user_quotas_init(&made->quotas);
    standing_init(made);
    list_init(&made->leases);
    list_init(&made->orphans);
    list_init(&made->queue);
    list_init(&made->attaching);
    list_init(&made->ties);
    list_init(&made->timers);
    list_init(&made->refreshes);
    list_init(&made->confined);
    list_init(&made->unconfined);
    list_init(&made->labels.all);
    if (pools_add_missing(&made->pools) < 0) {
        broker_free(made);
        return -ENOMEM;
    }
    pools_update_cpus(&made->pools);
    *broker = made;
    return 0;
}

void broker_free(struct broker *broker)
{
    if (!broker)
        return;
    broker_stop_detached(broker);
    list_each_safe(lease, &broker->leases, struct lease, link)
        broker_release(broker, lease, RECLAIM_RELEASED, "the broker is stopping");
    broker_clear_labels(broker);
    pools_set_rotation(&broker->pools, false);
    pools_clear(&broker->pools);
    free(broker);
}

static void broker_expire(struct broker *broker, struct lease *lease)
{
    list_remove(&lease->timer_link);
    if (lease->state == LEASE_ENDED) {
        broker_drop_detached(broker, lease);
        return;
    }
    if (lease->state == LEASE_ACTIVE) {
        /* A time limit that policy imposed ends the lease as a revoke does, with partial rows. */
        if (lease_time_limit(lease) == lease->request.time_limit_ns)
            broker_end_lease(broker, lease, RECLAIM_TIME_LIMIT, "its time is up");
        else
            broker_end_lease(broker, lease, RECLAIM_POLICY,
                             "the lease has lasted as long as max_lease_time allows");
        return;
    }
    /* A last try gives the client a refusal that says what is still in the way. */
    lease->request.flags &= ~(uint32_t)PMUC_WAIT;
    broker_try_grant(broker, lease);
}

void broker_collect(struct broker *broker)
{
    broker->idle_since = 0;
    for (const struct target *target;
         (target = broker->backend->tasks->ops->next_gone(broker->backend->tasks));) {
        struct lease *lease = target->context;
        struct errmsg errmsg;

        if (!lease)
            broker_end_tied_leases(broker, target);
        else if (lease->state == LEASE_ACTIVE)
            broker_end_lease(broker, lease, RECLAIM_TARGET_GONE, "its target has exited");
        else
            broker_refuse(broker, lease, errmsg_explain_open(-ESRCH, &errmsg), &errmsg);
    }
    broker_follow_cgroups(broker);
    for (struct lease *lease; (lease = list_first(&broker->timers, struct lease, timer_link)) &&
                              lease->deadline <= pmu_now(broker->backend->pmu);)
        broker_expire(broker, lease);
}

static void broker_serve_queue(struct broker *broker)
{
    list_each_safe(lease, &broker->queue, struct lease, queue_link)
        broker_try_grant(broker, lease);
    broker_retry_pending_cgroups(broker);
}

static bool broker_needs_housekeeping(const struct broker *broker)
{
    for (size_t p = 0; p < broker->pools.n; p++) {
        /* An open debug register cannot be taken away, so its lease needs no checks if healthy. */
        list_each(entry, &broker->pools.list[p]->visible, const struct pool_entry, dedup.link)
            if (entry->pool->kind != POOL_DEBUG || entry->set.demand.state == DEMAND_QUEUED ||
                entry->set.allocation.contended || !entry->is_healthy ||
                pool_entry_is_stalled(entry))
                return true;
    }
    return !list_is_empty(&broker->confined);
}

static void broker_replan(struct broker *broker)
{
    /* Applying a plan can reveal an outside perf user or an offline CPU, so plan again if so. */
    for (int round = 0; round < 3 && broker->context.changed; round++) {
        if (broker->context.cpus_are_stale) {
            pools_renew_rotation(&broker->pools);
            broker_follow_hotplug(broker);
        }
        if (round == 0)
            broker_serve_queue(broker);
        broker->context.changed = false;
        for (size_t p = 0; p < broker->pools.n; p++)
            broker_replan_pool(broker, broker->pools.list[p]);
    }
    broker_adjust_rotation(broker);
    if (!broker_needs_housekeeping(broker))
        broker->housekeeping_at = NEVER;
    else if (broker->housekeeping_at == NEVER)
        broker->housekeeping_at = pmu_now(broker->backend->pmu) + HOUSEKEEPING_EVERY;
}

void broker_settle(struct broker *broker)
{
    if (broker->context.changed)
        broker_replan(broker);
    for (size_t p = 0; p < broker->pools.n; p++)
        constraints_close_spare(&broker->pools.list[p]->constraints);
}

uint64_t broker_deadline(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->timers, const struct lease, timer_link);
    uint64_t deadline = broker->cgroups_are_behind
                            ? pmu_now(broker->backend->pmu)
                            : MIN(broker->housekeeping_at, lease ? lease->deadline : NEVER);

    for (size_t p = 0; p < broker->pools.n; p++)
        deadline = MIN(deadline, pool_deadline(broker->pools.list[p]));
    deadline = MIN(deadline, MIN(broker->flush_at, broker->rescan_at));
    return MIN(deadline, MIN(broker_next_refresh(broker), broker_next_attach(broker)));
}

/* Returns the CPU time at which work on this time slice began, including the wakeup's cost. */
static uint64_t broker_slice_start(struct broker *broker)
{
    struct pmu *pmu = broker->backend->pmu;

    if (broker->idle_since && broker->quiet_wakes++ % WAKES_PER_MEASURE)
        return broker->idle_since;
    const uint64_t cpu_time = pmu->ops->cpu_time(pmu);
    if (broker->idle_since)
        broker->wake_cost = cpu_time - broker->idle_since;
    return cpu_time - MIN(cpu_time, broker->wake_cost);
}

static void broker_end_slices(struct broker *broker, uint64_t now)
{
    struct pmu *pmu = broker->backend->pmu;
    uint64_t cpu_time = 0;

    for (size_t p = 0; p < broker->pools.n; p++) {
        struct pool *pool = broker->pools.list[p];

        if (pool_deadline(pool) > now)
            continue;
        cpu_time = cpu_time ? cpu_time : broker_slice_start(broker);
        if (pool->plan) {
            cpu_time = pool_next_slice(pool, cpu_time);
            broker_review_pool(broker, pool, false);
        } else {
            broker_replan_pool(broker, pool);
            cpu_time = pmu->ops->cpu_time(pmu);
        }
    }
    broker->idle_since = cpu_time;
}

static void broker_drain_samplers(struct broker *broker)
{
    struct samplers *samplers = broker->backend->samplers;

    for (struct sampler *sampler; samplers && (sampler = samplers->ops->next_ready(samplers));) {
        struct lease *lease = sampler->context;

        saver_blame(broker->backend->saver, lease->id);
        lease_drain(lease);
        saver_blame(broker->backend->saver, 0);
        lease_announce_records(lease);
    }
}

static void broker_flush_traces(struct broker *broker)
{
    broker->flush_at = NEVER;
    for (size_t p = 0; p < broker->pools.n; p++) {
        const struct pool *pool = broker->pools.list[p];

        if (pool->kind != POOL_TRACE)
            continue;
        list_each(entry, &pool->entries, const struct pool_entry, link) {
            struct lease *lease = broker_lease_of(broker, entry);

            if (!lease->trace || lease->trace_source != pool->source)
                continue;
            lease_flush_trace(lease);
            lease_announce_records(lease);
            broker->flush_at = pmu_now(broker->backend->pmu) + TRACE_FLUSH_EVERY;
        }
    }
}

bool broker_has_only_slices_due(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->timers, const struct lease, timer_link);
    const uint64_t now = pmu_now(broker->backend->pmu);

    return !broker->context.changed && !broker->cgroups_are_behind &&
           broker->housekeeping_at > now && broker_next_attach(broker) > now &&
           (!lease || lease->deadline > now);
}

bool broker_advance(struct broker *broker, bool poll_backend)
{
    struct pmu *pmu = broker->backend->pmu;

    const bool has_other_work = poll_backend || !broker_has_only_slices_due(broker);

    if (has_other_work) {
        broker_collect(broker);
        if (poll_backend)
            broker_drain_samplers(broker);
        if (poll_backend && broker->backend->bpf_counter)
            broker->backend->bpf_counter->ops->dispatch(broker->backend->bpf_counter);
        const unsigned changes = poll_backend ? pmu->ops->dispatch(pmu) : 0;
        if (changes & PMU_CPUS_CHANGED)
            broker->context.cpus_are_stale = broker->context.changed = true;
        if (changes & PMU_DRIVERS_CHANGED)
            broker->rescan_at = MIN(broker->rescan_at, pmu_now(pmu) + RESCAN_AFTER);
        broker_settle(broker);
    }
    const uint64_t now = pmu_now(pmu);
    broker_end_slices(broker, now);
    if (broker_next_attach(broker) <= now) {
        struct lease *lease = CONTAINER_OF(broker->attaching.next, struct lease, attach_link);

        broker->idle_since = 0;
        (lease->change == CHANGE_SETTLING ? broker_settle_change : broker_try_grant)(broker, lease);
    }
    if (broker->rescan_at <= now) {
        broker->rescan_at = NEVER;
        broker_collect(broker);
        broker_follow_drivers(broker);
        standing_follow_drivers(broker);
    }
    if (broker->flush_at <= now) {
        broker->idle_since = 0;
        broker_flush_traces(broker);
    }
    if (broker_next_refresh(broker) <= now) {
        broker_refresh_pages(broker);
        broker->idle_since = 0;
    }
    if (broker->housekeeping_at <= now) {
        broker_collect(broker);
        broker->housekeeping_at = now + HOUSEKEEPING_EVERY;
        broker_follow_cpusets(broker, true);
        for (size_t p = 0; p < broker->pools.n; p++) {
            if (list_is_empty(&broker->pools.list[p]->entries))
                continue;
            pool_do_housekeeping(broker->pools.list[p]);
            broker_review_pool(broker, broker->pools.list[p], false);
        }
        broker_adjust_rotation(broker);
        broker->context.changed |= !list_is_empty(&broker->queue);
    }
    broker_settle(broker);
    return !has_other_work && broker->idle_since;
}

/* SPDX-License-Identifier: MIT */
#include "daemon/broker/grant.h"

#include "daemon/broker/admit.h"
#include "daemon/broker/cgroup_method.h"
#include "daemon/broker/end.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/queue.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/lease/attach.h"
#include "daemon/lease/control.h"
#include "daemon/lease/open_error.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/trace.h"
#include "daemon/pool/outsiders.h"
#include "daemon/pool/packs.h"
#include "daemon/pool/switch.h"
#include "proto/request.h"

/* Checks that a CPU-wide entry has opened. Adds to `lost` the CPUs where its pins do not run. */
static int pool_entry_verify(struct pool_entry *entry, struct cpuset *lost)
{
    for (size_t c = 0; !entry->set.demand.on_task && c < entry->set.n_cpus; c++) {
        const struct group_counter *clock = entry->set.cpus[c].ref_clock;

        if (clock && clock->perf_group->error && clock->perf_group->error != -ESTALE)
            return clock->perf_group->error;
        for (size_t g = 0; g < entry->set.n_groups; g++) {
            const struct perf_group *group = entry->set.cpus[c].readers[g].counter->perf_group;
            const bool crowded = group->unreadable || (!group->is_open && group->error == -ENOSPC);

            if (crowded && entry->set.demand.mode == DEMAND_PINNED)
                cpuset_add(lost, entry->set.cpus[c].cpu);
            else if (!crowded && !group->is_open && group->error && group->error != -ESTALE)
                return group->error;
        }
    }
    return 0;
}

/* Marks the entries as granted and plans again, which disables the events that they displace. */
static int broker_make_room(struct broker *broker, struct lease *lease, size_t first)
{
    for (size_t e = first; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        if (entry->pool)
            pool_invalidate(entry->pool);
        entry->set.spec.sampler = lease->sampler;
        if (eventset_prepare(&entry->set) < 0)
            return -ENOMEM;
        entry->set.demand.state = DEMAND_GRANTED;
    }
    for (size_t e = first; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        if (entry->pool && broker_replan_pool(broker, entry->pool) < 0)
            return -ENOMEM;
        if (!entry->pool) {
            pool_entry_want(entry);
            pool_entry_enable(entry);
        }
    }
    return 0;
}

static int broker_attach(struct broker *broker, struct lease *lease, struct errmsg *errmsg)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];
        const struct allocation *allocation = &entry->set.allocation;

        if (!entry->set.demand.on_task)
            continue;
        if (pool_entry_form_groups(entry) < 0)
            return errmsg_no_memory(errmsg);
        /* The groups have now been merged, so plan again: the kernel may be able to rotate them. */
        if (allocation->contended && !allocation->rotates && entry->pool->kind == POOL_CORE) {
            pool_invalidate(entry->pool);
            if (broker_replan_pool(broker, entry->pool) < 0)
                return errmsg_no_memory(errmsg);
        }
    }
    return lease_start_attach(lease, errmsg);
}

/*
 * Withdraws a grant whose pins did not run. On an uncore PMU the cause may be flexible groups that
 * the broker had pinned, so the first failure unpins those and returns -ERESTART.
 */
static int broker_refuse_for_outsider(struct broker *broker, struct lease *lease, size_t first,
                                      const struct pool_entry *entry, const struct cpuset *lost,
                                      struct errmsg *errmsg)
{
    lease_withdraw(lease, first);
    if (entry->pool->kind == POOL_UNCORE && !entry->pool->pin_failed) {
        entry->pool->pin_failed = true;
        return -ERESTART;
    }
    const int error = pool_remeasure(entry->pool, lost) ? broker_admit(broker, entry, errmsg) : 0;
    return error ? error : pool_entry_blame_outsider(entry, lost, errmsg);
}

/* Records the starting counts of the entries from `first` on. Withdraws them after an `error`. */
static int broker_confirm(struct broker *broker, struct lease *lease, size_t first, int error,
                          struct errmsg *errmsg)
{
    for (size_t e = first; !error && e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];
        struct cpuset lost = {0};

        eventset_rebase(&entry->set);
        error = pool_entry_verify(entry, &lost);
        if (error)
            error = lease_explain_open(lease, error, errmsg);
        else if (!cpuset_is_empty(&lost) && entry->pool)
            return broker_refuse_for_outsider(broker, lease, first, entry, &lost, errmsg);
    }
    if (error && error != -EINPROGRESS)
        lease_withdraw(lease, first);
    return error;
}

static int broker_grant_once(struct broker *broker, struct lease *lease, size_t first,
                             struct errmsg *errmsg)
{
    int error = 0;

    for (size_t e = first; !error && e < lease->n_entries; e++)
        error = broker_admit(broker, lease->entries[e], errmsg);
    if (error)
        return error;
    if (request_samples(&lease->request))
        error = lease_charge_target(lease, 0, errmsg);
    if (!error)
        error = lease_open_sampler(lease, errmsg);
    if (!error && broker_make_room(broker, lease, first) < 0)
        error = errmsg_no_memory(errmsg);
    if (!error && lease->target)
        error = broker_attach(broker, lease, errmsg);
    else if (!error && (error = lease_open_trace(lease, &(pid_t){-1}, 1)))
        error = lease_explain_open(lease, error, errmsg);
    return broker_confirm(broker, lease, first, error, errmsg);
}

int broker_grant_from(struct broker *broker, struct lease *lease, size_t first,
                      struct errmsg *errmsg)
{
    int error;

    do
        error = broker_grant_once(broker, lease, first, errmsg);
    while (error == -ERESTART);
    return error;
}

static int broker_grant(struct broker *broker, struct lease *lease, struct errmsg *errmsg)
{
    int error = -ERESTART;

    if (lease->state == LEASE_ATTACHING)
        error = broker_confirm(broker, lease, 0, lease_continue_attach(lease, errmsg), errmsg);
    if (error == -ERESTART) {
        broker_reconsider_method(broker, lease);
        error = broker_grant_from(broker, lease, 0, errmsg);
    }
    return error ? error : lease_start(lease, errmsg);
}

static void broker_announce_grant(struct broker *broker, struct lease *lease)
{
    broker->totals.grants[lease->request.mode]++;
    lease->state = LEASE_ACTIVE;
    lease_sync_entries(lease);
    if (lease->trace && broker->flush_at == NEVER)
        broker->flush_at = pmu_now(broker->backend->pmu) + TRACE_FLUSH_EVERY;
    lease->born = pmu_now(lease->backend->pmu);
    lease_dequeue(lease);
    broker_start_time_limit(broker, lease);
    broker_record_grant(broker, lease);
    lease->client->answer(lease->client, lease->tag, lease, 0, NULL);
    broker_review_health(broker, lease);
}

void broker_try_grant(struct broker *broker, struct lease *lease)
{
    struct errmsg errmsg;

    saver_blame(broker->backend->saver, lease->id);

    const int error = broker_grant(broker, lease, &errmsg);
    saver_blame(broker->backend->saver, 0);
    list_remove(&lease->attach_link);
    lease->state = error == -EINPROGRESS ? LEASE_ATTACHING : LEASE_QUEUED;
    if (!error) {
        broker_announce_grant(broker, lease);
    } else if (error == -EINPROGRESS) {
        lease_dequeue(lease);
        list_remove(&lease->timer_link);
        list_append(&broker->attaching, &lease->attach_link);
    } else if (error != -EBUSY_FOR_NOW || !(lease->request.flags & PMUC_WAIT)) {
        broker_refuse(broker, lease, error == -EBUSY_FOR_NOW ? -EBUSY : error, &errmsg);
    } else if (list_is_empty(&lease->queue_link)) {
        if (broker_enqueue(broker, lease, &errmsg) < 0)
            broker_refuse(broker, lease, -EDQUOT, &errmsg);
    }
}

uint64_t broker_next_attach(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->attaching, const struct lease, attach_link);

    return lease ? lease->attach_at : NEVER;
}

/* SPDX-License-Identifier: MIT */
#include "daemon/broker/hotplug.h"

#include "daemon/base/log.h"
#include "daemon/broker/end.h"
#include "daemon/broker/notify.h"
#include "daemon/broker/standing.h"
#include "daemon/lease/hotplug.h"

void broker_follow_hotplug(struct broker *broker)
{
    const uint64_t epoch = ++broker->context.counters.epoch;

    catalog_refresh(broker->context.catalog);
    pools_update_cpus(&broker->pools);
    broker->backend->pmu->ops->take_onlined_cpus(broker->backend->pmu,
                                                 &broker->backend->onlined_cpus);
    broker->backend->tasks->cpus_onlined |= !cpuset_is_empty(&broker->backend->onlined_cpus);
    if (broker->backend->bpf_counter)
        broker->backend->bpf_counter->ops->follow_cpus(broker->backend->bpf_counter);
    standing_follow_cpus(broker);
    list_each(lease, &broker->leases, struct lease, link) {
        lease_follow_cpus(lease, epoch);
        broker_review_health(broker, lease);
    }
    broker->backend->onlined_cpus = (struct cpuset){0};
    broker->context.cpus_are_stale = false;
    standing_start_missing(broker);
}

/* Returns why the lease cannot go on, or NULL if it can. */
static const char *lease_find_obstacle(const struct lease *lease)
{
    static const char gone[] = "the driver of one of its PMUs has been removed";

    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->pool && lease->entries[e]->pool->source->is_gone)
            return gone;
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];

        for (const struct event_part *part = event->parts; part < event->parts + event->n_parts;
             part++) {
            if (part->source && part->source->is_gone)
                return gone;
            if (part->source && part->source->excludes_guests && lease->request.mode != PMUC_HOLD &&
                !(part->encoding.exclude & EXCLUDE_GUEST))
                return "KVM now gives the PMU to its guests, and none could start while this lease "
                       "counted in guest mode; ask again";
        }
    }
    return NULL;
}

static struct lease *broker_find_obstructed(const struct broker *broker)
{
    list_each(lease, &broker->leases, struct lease, link)
        if (lease->state != LEASE_ENDED && lease_find_obstacle(lease))
            return lease;
    return NULL;
}

void broker_follow_drivers(struct broker *broker)
{
    int error = catalog_rescan(broker->context.catalog);

    for (struct lease *lease; (lease = broker_find_obstructed(broker));) {
        const char *obstacle = lease_find_obstacle(lease);

        /* A standing lease is released, so that it will be requested again. */
        if (lease->client == &broker->standing_owner)
            broker_release(broker, lease, RECLAIM_POLICY, obstacle);
        else
            broker_end_lease(broker, lease, RECLAIM_POLICY, obstacle);
    }
    pools_remove_gone(&broker->pools);
    if (pools_add_missing(&broker->pools) < 0)
        error = -ENOMEM;
    pools_update_cpus(&broker->pools);
    if (error)
        log_error("cannot follow a change of PMUs: %s; a reload tries again", strerror(-error));
}

/* SPDX-License-Identifier: MIT */
#include "daemon/lease/drivers.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"

static struct pool *broker_add_pool(struct broker *broker, const struct source *source,
                                    enum pool_kind kind, const char *name)
{
    struct pool **pools = reallocarray(broker->pools, broker->n_pools + 1, sizeof(struct pool *));

    if (!pools)
        return NULL;
    broker->pools = pools;
    if (pool_new(&pools[broker->n_pools], broker, source, kind, name) < 0)
        return NULL;
    return pools[broker->n_pools++];
}

static void broker_protect_pool(const struct broker *broker, const struct pool *pool, bool on)
{
    const int error =
        broker->lsm ? broker->lsm->ops->protect(broker->lsm, pool->source->type, on) : 0;

    if (error)
        log_error("ownership of %s cannot be enforced: %s", pool->name, strerror(-error));
}

int broker_add_pools(struct broker *broker)
{
    static const enum source_kind sources[] = {
        [POOL_CORE] = SOURCE_CORE,        [POOL_UNCORE] = SOURCE_UNCORE,
        [POOL_DEBUG] = SOURCE_BREAKPOINT, [POOL_TRACE] = SOURCE_TRACE,
        [POOL_IBS] = SOURCE_IBS,
    };

    for (enum pool_kind kind = POOL_CORE; kind < COUNT_OF(sources); kind++) {
        for (size_t s = 0; s < catalog_size(broker->catalog); s++) {
            const struct source *source = catalog_at(broker->catalog, s);

            if (source->kind != sources[kind] ||
                broker_pool_for(broker, &(struct event_part){.source = source}))
                continue;
            struct pool *pool = broker_add_pool(broker, source, kind, source->name);
            if (!pool)
                return -ENOMEM;
            if (kind == POOL_DEBUG)
                broker->watch_pool = pool;
            pool->is_hybrid = kind == POOL_CORE && source->has_cpus &&
                              catalog_count_kind(broker->catalog, SOURCE_CORE) > 1;
            broker_protect_pool(broker, pool, true);
        }
    }
    return 0;
}

int broker_sort_debug_registers(struct broker *broker)
{
    const struct pool *watch = broker->watch_pool;

    if (broker->debug_split_known || !watch || watch->constraints.site.cpu < 0)
        return 0;
    if (debug_registers_are_split(broker->pmu, watch->constraints.site.cpu)) {
        broker->execute_pool =
            broker_add_pool(broker, watch->source, POOL_DEBUG, "breakpoint_exec");
        if (!broker->execute_pool)
            return -ENOMEM;
        pool_update_cpus(broker->execute_pool);
    }
    broker->debug_split_known = true;
    return 0;
}

/* Why the lease cannot go on; NULL if it can. */
static const char *lease_find_obstacle(const struct lease *lease)
{
    static const char gone[] = "the driver of one of its PMUs has been removed";

    for (size_t s = 0; s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool && lease->stakes[s]->pool->source->is_gone)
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
    size_t kept = 0;
    int error = catalog_rescan(broker->catalog);

    for (struct lease *lease; (lease = broker_find_obstructed(broker));) {
        const char *obstacle = lease_find_obstacle(lease);

        /* A standing lease is then asked for afresh. */
        (lease->client == &broker->keeper ? lease_release : lease_end)(lease, RECLAIM_POLICY,
                                                                       obstacle);
    }
    for (size_t p = 0; p < broker->n_pools; p++) {
        struct pool *pool = broker->pools[p];

        if (pool->source->is_gone) {
            broker_protect_pool(broker, pool, false);
            pool_free(pool);
        } else {
            broker->pools[kept++] = pool;
        }
    }
    broker->n_pools = kept;
    if (broker_add_pools(broker) < 0)
        error = -ENOMEM;
    broker_update_cpus(broker);
    if (error)
        log_error("cannot follow a change of PMUs: %s; a reload tries again", strerror(-error));
}

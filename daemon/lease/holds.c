/* SPDX-License-Identifier: MIT */
/* The stakes of a hold on a number of counters, and of a trace lease, which holds its PMU. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/trace_device.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/policy.h"
#include "daemon/lease/recorder.h"
#include "daemon/lease/stake.h"

/* "All" is what the machine can give wherever the hold is, not what happens to be free. */
static int pool_whole_capacity(struct pool *pool, const struct cpuset *cpus)
{
    AUTO(free_memory) struct usage *usages = NULL;
    const struct market *market = pool_market(pool);
    unsigned least = pool->constraints.model.counters;
    size_t n;

    if (!market || admit_survey(market, &usages, &n) < 0)
        return -ENOMEM;
    for (size_t u = 0; u < n; u++) {
        const unsigned absent = usages[u].taken + usages[u].kept + market->floor;
        const unsigned capacity =
            absent < market->model->counters ? market->model->counters - absent : 0;

        if (cpuset_overlaps(&usages[u].cpus, cpus) && capacity < least)
            least = capacity;
    }
    return least ? (int)least : 1;
}

static int lease_hold_in(struct lease *lease, struct ward *ward, struct pool *pool,
                         struct errmsg *errmsg)
{
    const uint32_t wanted = lease->request.hold_counters ? lease->request.hold_counters : 1;
    const int error = pool_measure(pool, errmsg);

    if (error)
        return error;
    struct stake *stake = lease_stake_in(lease, ward, pool);
    if (!stake || !ARRAY_NEW(stake->bid.claims, 1))
        return errmsg_no_memory(errmsg);
    stake->bid.n_claims = 1;
    const int all = wanted == PMUC_HOLD_ALL ? pool_whole_capacity(pool, &stake->bid.cpus) : 0;
    if (all < 0)
        return errmsg_no_memory(errmsg);
    stake->bid.claims->load = (struct load){
        .held = (uint16_t)(all ? (unsigned)all : MIN(wanted, UINT16_MAX)),
        .holds_fixed = all,
        .filter = strcmp(lease->request.hold_pmu, RECORDER_NAME) == 0 ? FILTER_HELD : 0,
    };
    return 0;
}

/* Takes in the pools that the kernel would not let anyone else use meanwhile. */
int lease_gather_trace(struct lease *lease, struct ward *ward, struct pool *pool,
                       struct errmsg *errmsg)
{
    const struct broker *broker = lease->broker;
    int error = lease_hold_in(lease, ward, pool, errmsg);

    for (size_t p = 0; !error && p < broker->n_pools; p++)
        if (broker->pools[p] != pool &&
            trace_source_excludes(pool->source, broker->pools[p]->source))
            error = lease_hold_in(lease, ward, broker->pools[p], errmsg);
    return error;
}

int lease_gather_holds(struct lease *lease, struct ward *ward, struct errmsg *errmsg)
{
    const struct broker *broker = lease->broker;
    const char *name = lease->request.hold_pmu;
    const bool wants_recorder = strcmp(name, RECORDER_NAME) == 0;
    int error = 0;

    for (size_t p = 0; !error && p < broker->n_pools; p++) {
        struct pool *pool = broker->pools[p];
        const bool is_named = (!*name && pool->kind == POOL_CORE) || pool_is_called(pool, name);

        if (wants_recorder && pool->kind == POOL_CORE)
            error = pool_measure(pool, errmsg);
        if (error || !(is_named || (wants_recorder && pool_has_recorder(pool))))
            continue;
        const struct cpuset cpus = lease_cpus_in(lease, pool);
        if (!cpuset_is_empty(&cpus))
            error = (pool->kind == POOL_TRACE ? lease_gather_trace : lease_hold_in)(lease, ward,
                                                                                    pool, errmsg);
    }
    if (error || lease->n_stakes)
        return error ? error : policy_recheck(lease, errmsg);
    if (wants_recorder)
        errmsg_write(errmsg, "these CPUs have no branch recorder; the pools are");
    else if (*name)
        errmsg_write(errmsg, "there is no pool called '%.64s' on these CPUs; the pools are", name);
    else
        errmsg_write(errmsg, "this machine has no core PMU to hold; name one of its pools:");
    for (size_t p = 0; p < broker->n_pools; p++)
        errmsg_append(errmsg, "%s %s", p ? "," : "", broker->pools[p]->name);
    return -EINVAL;
}

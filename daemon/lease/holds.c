/* SPDX-License-Identifier: MIT */
#include "daemon/lease/holds.h"

#include <sys/param.h>

#include "daemon/arbiter/admit.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/trace_device.h"
#include "daemon/lease/entries.h"
#include "daemon/pool/branch_recorder.h"
#include "daemon/pool/capacity.h"

/* Returns the size of a hold on "all": what every one of its CPUs can give, free now or not. */
static int pool_whole_capacity(struct pool *pool, const struct cpuset *cpus)
{
    AUTO(free_memory) struct class_usage *usages = NULL;
    const struct pool_demand *input = pool_arbiter_input(pool);
    unsigned least = pool->constraints.model.counters;
    size_t n;

    if (!input || admit_survey(input, &usages, &n) < 0)
        return -ENOMEM;
    for (size_t u = 0; u < n; u++) {
        const unsigned reserved = usages[u].taken + usages[u].kept + input->floor;
        const unsigned capacity =
            reserved < input->model->counters ? input->model->counters - reserved : 0;

        if (cpuset_overlaps(&usages[u].cpus, cpus) && capacity < least)
            least = capacity;
    }
    return least ? (int)least : 1;
}

static int lease_hold_in(struct lease *lease, struct lease_cgroup *cgrp, struct pool *pool,
                         struct errmsg *errmsg)
{
    const uint32_t wanted = lease->request.hold_counters ? lease->request.hold_counters : 1;
    const int error = pool_measure(pool, errmsg);

    if (error)
        return error;
    struct pool_entry *entry = lease_entry_in(lease, cgrp, pool);
    if (!entry || !ARRAY_NEW(entry->set.demand.groups, 1))
        return errmsg_no_memory(errmsg);
    entry->set.demand.n_groups = 1;
    const int all = wanted == PMUC_HOLD_ALL ? pool_whole_capacity(pool, entry->set.demand.cpus) : 0;
    if (all < 0)
        return errmsg_no_memory(errmsg);
    entry->set.demand.groups->load = (struct load){
        .held = (uint16_t)(all ? (unsigned)all : MIN(wanted, UINT16_MAX)),
        .holds_fixed = all,
        .filter = strcmp(lease->request.hold_pmu, RECORDER_NAME) == 0 ? FILTER_HELD : 0,
    };
    return 0;
}

int lease_add_trace_entries(struct lease *lease, struct lease_cgroup *cgrp, struct pool *pool,
                            struct errmsg *errmsg)
{
    int error = lease_hold_in(lease, cgrp, pool, errmsg);

    for (size_t p = 0; !error && p < lease->pools->n; p++)
        if (lease->pools->list[p] != pool &&
            trace_source_excludes(pool->source, lease->pools->list[p]->source))
            error = lease_hold_in(lease, cgrp, lease->pools->list[p], errmsg);
    return error;
}

int lease_add_hold_entries(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg)
{
    const char *name = lease->request.hold_pmu;
    const bool wants_recorder = strcmp(name, RECORDER_NAME) == 0;
    int error = 0;

    for (size_t p = 0; !error && p < lease->pools->n; p++) {
        struct pool *pool = lease->pools->list[p];
        const bool is_named = (!*name && pool->kind == POOL_CORE) || pool_is_called(pool, name);

        if (wants_recorder && pool->kind == POOL_CORE)
            error = pool_measure(pool, errmsg);
        if (error || !(is_named || (wants_recorder && pool_has_recorder(pool))))
            continue;
        const struct cpuset cpus = lease_cpus_in(lease, pool);
        if (!cpuset_is_empty(&cpus))
            error = (pool->kind == POOL_TRACE ? lease_add_trace_entries
                                              : lease_hold_in)(lease, cgrp, pool, errmsg);
    }
    if (error || lease->n_entries)
        return error ? error : lease_check_policy(lease, errmsg);
    if (wants_recorder)
        errmsg_write(errmsg, "these CPUs have no branch recorder; the pools are");
    else if (*name)
        errmsg_write(errmsg, "there is no pool called '%.64s' on these CPUs; the pools are", name);
    else
        errmsg_write(errmsg, "this machine has no core PMU to hold; name one of its pools:");
    for (size_t p = 0; p < lease->pools->n; p++)
        errmsg_append(errmsg, "%s %s", p ? "," : "", lease->pools->list[p]->name);
    return -EINVAL;
}

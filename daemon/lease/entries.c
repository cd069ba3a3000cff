/* SPDX-License-Identifier: MIT */
#include "daemon/lease/entries.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/cpuset.h"
#include "daemon/pool/entry.h"

static const enum demand_mode demand_modes[] = {
    [PMUC_FLEXIBLE] = DEMAND_FLEXIBLE,
    [PMUC_PINNED] = DEMAND_PINNED,
    [PMUC_HOLD] = DEMAND_HOLD,
};

/*
 * An uncore PMU counts for a package or a cache, so it is opened on the CPU in its cpumask that
 * serves each of the lease's CPUs.
 */
struct cpuset lease_cpus_in(const struct lease *lease, const struct pool *pool)
{
    struct cpuset cpus = *lease->cpus;

    if (pool && pool->kind == POOL_TRACE)
        return pool->input.cpus;
    if (pool)
        cpuset_intersect(&cpus,
                         pool->kind == POOL_UNCORE ? &pool->source->cpus : &pool->input.cpus);
    if (!pool || pool->kind != POOL_UNCORE)
        return cpus;
    if (!cpuset_equal(&cpus, &pool->source->cpus)) {
        cpuset_each(cpu, lease->cpus) {
            const int reader = catalog_find_reader(lease->context->catalog, pool->source, cpu);

            if (reader >= 0)
                cpuset_add(&cpus, reader);
        }
    }
    cpuset_intersect(&cpus, &lease->backend->usable_cpus);
    return cpus;
}

static struct eventset lease_eventset(struct lease *lease, const struct cgroup *cgroup,
                                      struct pool *pool)
{
    const struct pmuc_request *request = &lease->request;
    const bool on_task =
        lease->target && (!pool || (pool->kind != POOL_UNCORE && pool->kind != POOL_TRACE));
    const struct eventset_spec spec = {
        .context = &lease->context->counters,
        .descriptors = &lease->quota->budgets[LIMIT_DESCRIPTORS],
        .saved = &lease->saved,
        .gaps = &lease->gaps,
        .target = on_task ? lease->target : NULL,
        .cgroup = cgroup,
        .cpus = &no_cpus,
        .samples = request_samples(request),
        .on_exec = request->flags & PMUC_ON_EXEC,
        .by_cpu = lease->by_cpu ||
                  (on_task && pool && pool->kind == POOL_DEBUG && lease_is_confined(lease)),
        .times = pool ? &pool->times : NULL,
        .probe_event = pool ? &pool->constraints.probe_event : NULL,
        .vacated_cpus = pool ? &pool->vacated_cpus : NULL,
        .is_core = pool && pool->kind == POOL_CORE,
        .is_hybrid = pool && pool->is_hybrid,
        .by_open = pool && pool->kind == POOL_DEBUG,
    };
    const struct demand demand = {
        .lease = lease->id,
        .mode = demand_modes[request->mode],
        .state = DEMAND_QUEUED,
        .cpus = &no_cpus,
        .on_task = on_task,
        .priority = request->priority,
        .preemptible = request->flags & PMUC_PREEMPTIBLE,
        .user = identity_account(&lease->owner),
        .weight = request->weight,
        .min_share = request->min_share,
    };

    return (struct eventset){.spec = spec, .demand = demand};
}

static int lease_choose_eventset_cpus(const struct lease *lease, const struct pool *pool,
                                      struct eventset *set)
{
    struct cpuset cpus = lease_cpus_in(lease, pool);

    if (stored_cpus_set(&set->spec.cpus, &cpus, lease->backend->pmu) < 0)
        return -ENOMEM;
    cpus = lease_budget_in(lease, pool, &set->spec);
    return stored_cpus_set(&set->demand.cpus, &cpus, lease->backend->pmu);
}

struct pool_entry *lease_entry_in(struct lease *lease, struct lease_cgroup *cgrp, struct pool *pool)
{
    const struct cgroup *cgroup = cgrp ? cgrp->cgroup : NULL;

    /* A cgroup's entries are created together, so only the end of the array needs searching. */
    for (size_t e = lease->n_entries; e-- > 0 && lease->entries[e]->set.spec.cgroup == cgroup;)
        if (lease->entries[e]->pool == pool)
            return lease->entries[e];
    struct pool_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (struct pool_entry){.set = lease_eventset(lease, cgroup, pool),
                                 .context = lease->context,
                                 .pool = pool,
                                 .user_key = lease->quota->entry.key};
    list_init(&entry->link);
    list_init(&entry->cgroup_link);
    list_init(&entry->set.bpf_link);
    if (lease_choose_eventset_cpus(lease, pool, &entry->set) < 0 ||
        !ARRAY_GROW(lease->entries, lease->n_entries)) {
        eventset_clear(&entry->set);
        free(entry);
        return NULL;
    }
    if (cgrp)
        list_append(&cgrp->entries, &entry->cgroup_link);
    return lease->entries[lease->n_entries++] = entry;
}

void lease_free_entries(struct lease *lease, const struct lease_cgroup *cgrp)
{
    size_t kept = 0;

    for (size_t e = lease->n_entries; e-- > 0;)
        if (!cgrp || lease->entries[e]->set.spec.cgroup == cgrp->cgroup)
            pool_entry_free(TAKE(lease->entries[e]));
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e])
            lease->entries[kept++] = lease->entries[e];
    lease->n_entries = kept;
    if (!kept)
        free(TAKE(lease->entries));
}

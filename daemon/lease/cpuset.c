/* SPDX-License-Identifier: MIT */
#include "daemon/lease/cpuset.h"

#include <sys/param.h>

#include "daemon/base/cleanup.h"

enum {
    TASKS_PER_READ = 128, /* each takes a read of /proc, on the event loop */
};

bool lease_has_cpuset(const struct lease *lease)
{
    return lease->backend->cgroups && (lease->target || lease->cgroup_set);
}

bool lease_is_confined(const struct lease *lease)
{
    return !cpuset_equal(lease->cpuset, &lease->backend->pmu->possible_cpus);
}

static bool lease_is_confined_by(const struct lease *lease, const struct cpuset *cpus)
{
    struct cpuset others = lease->backend->online_cpus;

    cpuset_subtract(&others, cpus);
    return !cpuset_is_empty(&others);
}

/* A large target is read a part at a time, so after the first read its cpuset only grows. */
static int lease_read_task_cpusets(struct lease *lease, struct cpuset *cpus)
{
    struct cgroups *cgroups = lease->backend->cgroups;
    struct tasks *tasks = lease->backend->tasks;
    const pid_t named = lease->target->task ? lease->target->task : lease->target->pid;
    AUTO(free_memory) pid_t *list = NULL;
    size_t n;

    /* Most targets are not confined, and one task is enough to show that. */
    if (!lease_is_confined(lease) && cgroups->ops->cpuset_of_tasks(cgroups, &named, 1, cpus) == 0 &&
        !lease_is_confined_by(lease, cpus))
        return 0;
    const int error = tasks->ops->list_family(tasks, lease->target, &list, &n);
    if (error || !n)
        return error ? error : -ESRCH;

    const size_t first = lease->cpuset_next_task < n ? lease->cpuset_next_task : 0;
    const size_t count = MIN(n - first, (size_t)TASKS_PER_READ);
    if (count < n && lease->cpuset_read_at)
        cpuset_unite(cpus, lease->cpuset);
    lease->cpuset_next_task = first + count < n ? first + count : 0;
    return cgroups->ops->cpuset_of_tasks(cgroups, list + first, count, cpus);
}

void lease_read_cpuset(struct lease *lease)
{
    struct cgroups *cgroups = lease->backend->cgroups;
    struct cpuset cpus = {0};
    const int error = lease->target
                          ? lease_read_task_cpusets(lease, &cpus)
                          : cgroups->ops->cpuset_of_base(cgroups, lease->cgroup_set, &cpus);

    lease->cpuset_read_at = MAX(pmu_now(lease->backend->pmu), 1);
    if (error)
        return;
    /* An effective cpuset lists no offline CPU, so one with every online CPU confines nothing. */
    if (lease_is_confined_by(lease, &cpus))
        cpuset_intersect(&cpus, &lease->backend->pmu->possible_cpus);
    else
        cpus = lease->backend->pmu->possible_cpus;
    stored_cpus_set(&lease->cpuset, &cpus, lease->backend->pmu);
}

/*
 * Only core, IBS and some debug pools are narrowed to the cpuset. An uncore or trace PMU serves
 * many CPUs. A task's breakpoint that is bound to no CPU takes a debug register on every CPU, and
 * the tools that run under a hold open such breakpoints.
 */
struct cpuset lease_budget_in(const struct lease *lease, const struct pool *pool,
                              const struct eventset_spec *spec)
{
    struct cpuset cpus = *spec->cpus;

    if (pool && (pool->kind == POOL_CORE || pool->kind == POOL_IBS ||
                 (pool->kind == POOL_DEBUG && lease->request.mode != PMUC_HOLD &&
                  (!spec->target || spec->by_cpu))))
        cpuset_intersect(&cpus, lease->cpuset);
    return cpus;
}

struct cpuset lease_unbudgeted_cpus(const struct lease *lease, const struct pool_entry *entry)
{
    struct cpuset cpus = lease_budget_in(lease, entry->pool, &entry->set.spec);

    cpuset_subtract(&cpus, entry->set.demand.cpus);
    return cpus;
}

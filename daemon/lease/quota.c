/* SPDX-License-Identifier: MIT */
#include "daemon/lease/quota.h"

#include <sys/param.h>

#include "daemon/lease/detachment.h"
#include "daemon/lease/row_sum.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"
#include "daemon/pool/entry.h"

int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct errmsg *errmsg)
{
    const size_t old = lease->charges[limit];

    if (n < old)
        user_quota_refund(lease->quota, limit, old - n);
    const int error = n > old ? user_quota_charge(lease->quota, limit, n - old, errmsg) : 0;
    if (!error)
        lease->charges[limit] = n;
    return error;
}

/*
 * Returns hundredths of a counter. Leases newer than `newest` are left out, so that the newest are
 * ended when a quota shrinks.
 */
static size_t pool_entry_guaranteed_counters(const struct pool_entry *entry,
                                             const struct lease *newest)
{
    if (entry->user_key != newest->quota->entry.key || entry->set.demand.state == DEMAND_REPLACED ||
        (newest->state == LEASE_ACTIVE && entry->set.demand.lease > newest->id &&
         !lease_has_pattern(newest)))
        return 0;
    return (size_t)eventset_counters(&entry->set) *
           (entry->set.demand.mode == DEMAND_FLEXIBLE ? entry->set.demand.min_share : 100);
}

/* Sums the counters of the entry and its ancestors, except a hold whose counters the entry uses. */
static size_t pool_entry_chain_counters(const struct pool_entry *entry, const struct lease *newest)
{
    const struct demand *innermost = &entry->set.demand, *hold = innermost->hold;
    size_t sum = 0;

    for (const struct demand *demand = innermost; demand; demand = demand->parent)
        if (!demand_is_inside(innermost, demand))
            sum += pool_entry_guaranteed_counters(pool_entry_of_demand(demand), newest);
    while (hold && hold->on_task)
        hold = hold->hold;
    /* The caller adds this task's sum to the cgroups' sum, which includes the hold: subtract it. */
    if (hold && innermost->on_task)
        sum -= MIN(sum, pool_entry_guaranteed_counters(pool_entry_of_demand(hold), newest));
    return sum;
}

/* Returns the most that a user pins on one CPU at once: CPU-wide, in cgroups and on tasks. */
static size_t pool_guaranteed_peak(const struct pool *pool, const struct lease *newest)
{
    size_t cpu_wide = 0, chains[2] = {0};

    list_each(entry, &pool->entries, const struct pool_entry, link) {
        size_t sum = 0;

        if (!pool_entry_guaranteed_counters(entry, newest))
            continue;
        if (!demand_is_cpu_wide(&entry->set.demand)) {
            chains[entry->set.demand.on_task] =
                MAX(chains[entry->set.demand.on_task], pool_entry_chain_counters(entry, newest));
            continue;
        }
        list_each(other, &pool->entries, const struct pool_entry, link)
            if (demand_is_cpu_wide(&other->set.demand) &&
                cpuset_overlaps(other->set.spec.cpus, entry->set.spec.cpus))
                sum += pool_entry_guaranteed_counters(other, newest);
        cpu_wide = MAX(cpu_wide, sum);
    }
    return cpu_wide + chains[0] + chains[1];
}

int lease_check_pinned(const struct lease *lease, struct errmsg *errmsg)
{
    const size_t limit = lease->quota->budgets[LIMIT_PINNED].limit;
    size_t core = 0, others = 0;

    if (limit >= (size_t)UNLIMITED ||
        (lease->request.mode == PMUC_FLEXIBLE && !lease->request.min_share))
        return 0;
    /* A CPU has only one kind of core PMU, so take the maximum over core pools, not the sum. */
    for (size_t p = 0; p < lease->pools->n; p++) {
        if (lease->pools->list[p]->kind == POOL_CORE)
            core = MAX(core, pool_guaranteed_peak(lease->pools->list[p], lease));
        else
            others += pool_guaranteed_peak(lease->pools->list[p], lease);
    }
    const size_t peak = (core + others + 99) / 100;
    if (peak <= limit)
        return 0;
    return errmsg_set(
        errmsg, -EDQUOT,
        "over quota: uid %u may have %zu pinned counters on a CPU (%s), and this would "
        "make %zu; release some, or ask the admin to raise it",
        lease->quota->uid, limit, limit_key(LIMIT_PINNED), peak);
}

/* All users pay together for shared groups, so each user's part has a limit of its own. */
int lease_charge_shared(struct lease *lease, struct errmsg *errmsg)
{
    struct user_quota *quota = lease->quota;
    size_t n = 0;

    for (size_t e = 0; e < lease->n_entries; e++)
        for (size_t g = 0; g < lease->entries[e]->set.n_groups; g++)
            if (lease->entries[e]->set.demand.groups[g].key)
                n += lease->entries[e]->set.groups[g].n_events *
                     cpuset_count(lease->entries[e]->set.spec.cpus);
    if (n > lease->shared_descriptors && quota->shared_descriptors - lease->shared_descriptors + n >
                                             user_quota_shared_limit(quota)) {
        if (errmsg)
            errmsg_write(errmsg,
                         "over quota: one user's CPU-wide events may take %zu of the broker's "
                         "descriptors; ask for fewer events or CPUs",
                         user_quota_shared_limit(quota));
        return -EDQUOT;
    }
    quota->shared_descriptors += n - lease->shared_descriptors;
    lease->shared_descriptors = n;
    return 0;
}

/*
 * Each stored set of CPUs is charged as if it had a copy, because a cpuset or a preemption can give
 * it one at any time. A lease has two. An entry has two, and the CPUs that a plan denies it.
 */
size_t lease_memory(const struct lease *lease)
{
    size_t bytes =
        sizeof *lease + 2 * sizeof(struct cpuset) + detachment_memory(lease->detachment) +
        lease_sampling_memory(lease) + lease_trace_memory(lease) +
        3 * strlen(lease->request.events) + strlen(lease->request.filters) +
        lease->events.n_events *
            (sizeof(struct event) + sizeof(struct event_group) + sizeof(struct group_demand) +
             lease_rows_per_event(lease) * (sizeof(struct pmuc_count) + sizeof(struct row_sum))) +
        lease->n_cgroups *
            (sizeof(struct lease_cgroup) + sizeof(struct cgroup) +
             (lease->uses_bpf ? sizeof(struct bpf_counter_reading) *
                                    (lease_sees_own_tasks_only(lease) ? 2 : 1) *
                                    cpuset_count(&lease->backend->pmu->possible_cpus)
                              : 0) +
             lease->events.n_events * lease_rows_per_event(lease) *
                 (sizeof(struct pmuc_count) + (lease->uses_bpf ? sizeof(struct cgroup_count) : 0)));

    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool_entry *entry = lease->entries[e];
        const size_t n_cpus = entry->set.demand.on_task && !entry->set.spec.by_cpu
                                  ? 1
                                  : cpuset_count(entry->set.spec.cpus);

        bytes += sizeof *entry + (entry->pool ? 3 : 2) * sizeof(struct cpuset);
        for (size_t g = 0; g < entry->set.n_groups; g++)
            bytes += n_cpus *
                     (sizeof(struct group_reader) + sizeof(struct group_counter) +
                      sizeof(struct perf_group) +
                      entry->set.groups[g].n_events *
                          (sizeof(struct group_reader_event) + sizeof(struct group_counter_event)));
    }
    return bytes;
}

/* Many cgroups or deep nesting make every plan slower, and all users wait for a plan. */
static int pool_entry_check_complexity(const struct pool_entry *entry, struct errmsg *errmsg)
{
    unsigned relatives = 0, n_cgroups = 0;

    list_each(other, &entry->pool->visible, const struct pool_entry, dedup.link) {
        if (other->user_key != entry->user_key || other->set.demand.state == DEMAND_REPLACED)
            continue;
        n_cgroups += other->set.demand.in_cgroup || other->set.spec.cgroup;
        relatives += demand_descends_from(&entry->set.demand, &other->set.demand) ||
                     demand_descends_from(&other->set.demand, &entry->set.demand);
    }
    if (n_cgroups > CGROUP_ENTRIES_MAX)
        return errmsg_set(
            errmsg, -EDQUOT,
            "over quota: the kernel's events count at most %d cgroups for one user on "
            "%s; ask for fewer",
            CGROUP_ENTRIES_MAX, entry->pool->name);
    if (relatives > NESTED_MAX)
        return errmsg_set(errmsg, -EDQUOT,
                          "over quota: %d leases of yours already count this task; put the events "
                          "in fewer leases",
                          NESTED_MAX);
    return 0;
}

int lease_check_complexity(const struct lease *lease, size_t first, struct errmsg *errmsg)
{
    for (size_t e = first; lease->owner.is_limited && e < lease->n_entries; e++)
        if (lease->entries[e]->pool && pool_entry_check_complexity(lease->entries[e], errmsg) < 0)
            return -EDQUOT;
    return 0;
}

int lease_charge_target(struct lease *lease, size_t n_tasks, struct errmsg *errmsg)
{
    /* A broker that cannot watch whole CPUs takes records from each thread, on each CPU. */
    const size_t live_tasks_cpus =
        lease->backend->tasks->sees_execs
            ? 0
            : cpuset_count(&lease->backend->online_cpus) * lease_needs_live_tasks(lease);

    const size_t rings = request_samples(&lease->request) ? 2 * cpuset_count(lease->cpus) : 0;

    const size_t traces = lease_traces(lease) ? MAX(n_tasks, 1) * cpuset_count(lease->cpus) : 0;

    const size_t queue = rings || traces;

    /*
     * A target takes a pidfd, its /proc directory, and an exit event on each task. If the target is
     * the owner, its connection pays for those.
     */
    const size_t watches = lease_ends_with_target(lease) ? 0 : 2 + n_tasks;

    return lease_set_charge(
        lease, LIMIT_DESCRIPTORS,
        rings + traces + queue + watches + (n_tasks ? (n_tasks + 1) * live_tasks_cpus : 0), errmsg);
}

uint64_t lease_time_limit(const struct lease *lease)
{
    const int64_t most =
        lease->owner.is_limited ? lease->owner.limits[LIMIT_LEASE_TIME] : UNLIMITED;
    const uint64_t asked = lease->request.time_limit_ns;

    if (most == UNLIMITED)
        return asked;
    return asked && asked < (uint64_t)most ? asked : (uint64_t)MAX(most, 1);
}

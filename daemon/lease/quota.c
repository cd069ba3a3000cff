/* SPDX-License-Identifier: MIT */
/* What a lease is charged to its owner's ledger. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/status.h"
#include "daemon/lease/tracing.h"
#include "daemon/lease/ward.h"

/* Final counts that nobody has come for give way to their user's new leases. */
static bool lease_evict_orphan(const struct lease *lease)
{
    list_each(orphan, &lease->broker->orphans, struct lease, client_link) {
        if (orphan->state == LEASE_ENDED && orphan->ledger == lease->ledger) {
            lease_release(orphan, RECLAIM_OWNER_GONE, "");
            return true;
        }
    }
    return false;
}

int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct errmsg *errmsg)
{
    const size_t old = lease->charges[limit];

    if (n < old)
        ledger_refund(lease->ledger, limit, old - n);
    int error = n > old ? ledger_charge(lease->ledger, limit, n - old, errmsg) : 0;
    while (error && (limit == LIMIT_LEASES || limit == LIMIT_MEMORY) && lease_evict_orphan(lease))
        error = ledger_charge(lease->ledger, limit, n - old, errmsg);
    if (!error)
        lease->charges[limit] = n;
    return error;
}

/* In hundredths of a counter. Later leases are left out, so that the newest go when a quota
 * shrinks. */
static size_t stake_firm_counters(const struct stake *stake, const struct lease *newest)
{
    const struct lease *lease = stake->lease;

    if (lease->ledger != newest->ledger ||
        (newest->state == LEASE_ACTIVE && lease->id > newest->id && !lease_has_pattern(newest)))
        return 0;
    return (size_t)stake_counters(stake) *
           (stake->bid.mode == BID_FLEXIBLE ? stake->bid.min_share : 100);
}

/* What a user can have on one CPU at one time: CPU-wide, in nested cgroups, and on nested tasks. */
static size_t pool_firm_peak(const struct pool *pool, const struct lease *newest)
{
    size_t cpu_wide = 0, chains[2] = {0};

    list_each(stake, &pool->stakes, const struct stake, link) {
        size_t sum = 0;

        if (!stake_firm_counters(stake, newest))
            continue;
        if (!bid_is_cpu_wide(&stake->bid)) {
            for (const struct bid *bid = &stake->bid; bid; bid = bid->parent)
                sum += stake_firm_counters(CONTAINER_OF(bid, const struct stake, bid), newest);
            chains[stake->bid.on_task] = MAX(chains[stake->bid.on_task], sum);
            continue;
        }
        list_each(other, &pool->stakes, const struct stake, link)
            if (bid_is_cpu_wide(&other->bid) && cpuset_overlaps(&other->bid.cpus, &stake->bid.cpus))
                sum += stake_firm_counters(other, newest);
        cpu_wide = MAX(cpu_wide, sum);
    }
    return cpu_wide + chains[0] + chains[1];
}

int lease_check_pinned(const struct lease *lease, struct errmsg *errmsg)
{
    const struct broker *broker = lease->broker;
    const size_t limit = lease->ledger->budgets[LIMIT_PINNED].limit;
    size_t core = 0, others = 0;

    if (limit >= (size_t)UNLIMITED ||
        (lease->request.mode == PMUC_FLEXIBLE && !lease->request.min_share))
        return 0;
    /* A CPU has one kind of core PMU. */
    for (size_t p = 0; p < broker->n_pools; p++) {
        if (broker->pools[p]->kind == POOL_CORE)
            core = MAX(core, pool_firm_peak(broker->pools[p], lease));
        else
            others += pool_firm_peak(broker->pools[p], lease);
    }
    const size_t peak = (core + others + 99) / 100;
    if (peak > limit && errmsg)
        errmsg_write(
            errmsg,
            "over quota: uid %u may have %zu pinned counters on a CPU (%s), and this would "
            "make %zu; release some, or ask the admin to raise it",
            lease->ledger->uid, limit, limit_key(LIMIT_PINNED), peak);
    return peak > limit ? -EDQUOT : 0;
}

/* A shared group is charged to everyone, since it may outlive the lease that opened it. */
static int lease_charge_shared(struct lease *lease, struct errmsg *errmsg)
{
    struct ledger *ledger = lease->ledger;
    size_t n = 0;

    for (size_t s = 0; s < lease->n_stakes; s++)
        for (size_t t = 0; t < lease->stakes[s]->n_strands; t++)
            if (lease->stakes[s]->bid.claims[t].key)
                n += lease->stakes[s]->strands[t].n_events *
                     cpuset_count(&lease->stakes[s]->bid.cpus);
    if (n > lease->shared_descriptors &&
        ledger->shared_descriptors - lease->shared_descriptors + n > ledger_shared_limit(ledger)) {
        if (errmsg)
            errmsg_write(errmsg,
                         "over quota: one user's CPU-wide events may take %zu of the broker's "
                         "descriptors; ask for fewer events or CPUs",
                         ledger_shared_limit(ledger));
        return -EDQUOT;
    }
    ledger->shared_descriptors += n - lease->shared_descriptors;
    lease->shared_descriptors = n;
    return 0;
}

static size_t lease_memory(const struct lease *lease)
{
    size_t bytes =
        sizeof *lease + lease_sampling_memory(lease) + lease_trace_memory(lease) +
        3 * strlen(lease->request.events) +
        lease->events.n_events *
            (sizeof(struct event) + sizeof(struct strand) + sizeof(struct claim) +
             lease_rows_per_event(lease) * (sizeof(struct pmuc_count) + sizeof(struct draft))) +
        lease->n_wards *
            (sizeof(struct ward) + sizeof(struct cgroup) +
             (lease->uses_bpf ? sizeof(struct bpf_counter_reading) *
                                    cpuset_count(&lease->broker->pmu->possible_cpus)
                              : 0) +
             lease->events.n_events * lease_rows_per_event(lease) *
                 (sizeof(struct pmuc_count) + (lease->uses_bpf ? sizeof(struct portion) : 0)));

    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct stake *stake = lease->stakes[s];
        const size_t places =
            stake->bid.on_task && !lease->by_cpu ? 1 : cpuset_count(&stake->bid.cpus);

        bytes += sizeof *stake;
        for (size_t t = 0; t < stake->n_strands; t++)
            bytes += places * (sizeof(struct tap) + sizeof(struct member) + sizeof(struct kgroup) +
                               stake->strands[t].n_events *
                                   (sizeof(struct tap_event) + sizeof(struct member_event)));
    }
    return bytes;
}

int lease_charge_memory(struct lease *lease, struct errmsg *errmsg)
{
    return lease_set_charge(lease, LIMIT_MEMORY, lease_memory(lease), errmsg);
}

/* All of these make every plan slower, and everyone waits for a plan. */
static int stake_check_complexity(const struct stake *stake, struct errmsg *errmsg)
{
    unsigned relatives = 0, cgroups = 0;

    list_each(other, &stake->pool->in_play, const struct stake, fold.link) {
        if (other->lease->ledger != stake->lease->ledger)
            continue;
        cgroups += other->bid.in_cgroup || other->ward;
        relatives += bid_descends_from(&stake->bid, &other->bid) ||
                     bid_descends_from(&other->bid, &stake->bid);
    }
    if (cgroups > CGROUP_BIDS_MAX)
        return errmsg_set(
            errmsg, -EDQUOT,
            "over quota: the kernel's events count at most %d cgroups for one user on "
            "%s; ask for fewer",
            CGROUP_BIDS_MAX, stake->pool->name);
    if (relatives > NESTED_MAX)
        return errmsg_set(errmsg, -EDQUOT,
                          "over quota: %d leases of yours already count this task; put the events "
                          "in fewer leases",
                          NESTED_MAX);
    return 0;
}

int lease_check_complexity(const struct lease *lease, size_t first, struct errmsg *errmsg)
{
    for (size_t s = first; lease->owner.is_limited && s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool && stake_check_complexity(lease->stakes[s], errmsg) < 0)
            return -EDQUOT;
    return 0;
}

int lease_charge_stakes(struct lease *lease, size_t first, struct errmsg *errmsg)
{
    int error = lease_check_complexity(lease, first, errmsg);

    if (!error)
        error = first < lease->n_stakes ? lease_check_pinned(lease, errmsg) : 0;
    if (!error)
        error = lease_charge_shared(lease, errmsg);
    return error ? error : lease_charge_memory(lease, errmsg);
}

int lease_charge_target(struct lease *lease, size_t n_tasks, struct errmsg *errmsg)
{
    /* A broker that cannot watch whole CPUs takes records from each thread, on each CPU. */
    const size_t live_tasks_cpus =
        lease->broker->tasks->sees_execs
            ? 0
            : cpuset_count(&lease->broker->online_cpus) * lease_needs_live_tasks(lease);

    const size_t rings = request_samples(&lease->request) ? 2 * cpuset_count(&lease->cpus) : 0;

    const size_t traces = lease_traces(lease) ? MAX(n_tasks, 1) * cpuset_count(&lease->cpus) : 0;

    /*
     * A pidfd and its directory, and an anchor on each task. An owner's connection pays for its
     * own.
     */
    const size_t watches = lease_ends_with_target(lease) ? 0 : 2 + n_tasks;

    return lease_set_charge(
        lease, LIMIT_DESCRIPTORS,
        rings + traces + watches + (n_tasks ? (n_tasks + 1) * live_tasks_cpus : 0), errmsg);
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

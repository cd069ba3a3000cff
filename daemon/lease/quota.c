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

int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct fault *fault)
{
    const size_t old = lease->charges[limit];

    if (n < old)
        ledger_refund(lease->ledger, limit, old - n);
    int error = n > old ? ledger_charge(lease->ledger, limit, n - old, fault) : 0;
    while (error && (limit == LIMIT_LEASES || limit == LIMIT_MEMORY) && lease_evict_orphan(lease))
        error = ledger_charge(lease->ledger, limit, n - old, fault);
    if (!error)
        lease->charges[limit] = n;
    return error;
}

/* A task is on one kind of core at a time. */
static size_t lease_pinned_counters(const struct lease *lease)
{
    const size_t percent = lease->request.mode == PMUC_FLEXIBLE ? lease->request.min_share : 100;
    size_t core = 0, others = 0;

    for (size_t s = 0; s < lease->n_stakes; s++) {
        const struct stake *stake = lease->stakes[s];
        size_t counters = stake->pool ? stake_counters(stake) : 0;

        /* A pattern's nested cgroups add up. */
        for (const struct bid *outer = stake->bid.parent; outer; outer = outer->parent)
            counters += outer->lease == lease->id ? stake_counters(stake) : 0;

        if (stake->pool && stake->pool->kind == POOL_CORE)
            core = MAX(core, counters);
        else
            others += counters;
    }
    return ((core + others) * percent + 99) / 100;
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
             (lease->is_metered
                  ? sizeof(struct meter_reading) * cpuset_count(&lease->broker->pmu->possible_cpus)
                  : 0) +
             lease->events.n_events * lease_rows_per_event(lease) *
                 (sizeof(struct pmuc_count) + (lease->is_metered ? sizeof(struct portion) : 0)));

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

int lease_charge_memory(struct lease *lease, struct fault *fault)
{
    return lease_set_charge(lease, LIMIT_MEMORY, lease_memory(lease), fault);
}

/* All of these make every plan slower, and everyone waits for a plan. */
static int stake_check_complexity(const struct stake *stake, struct fault *fault)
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
        return fault_set(fault, -EDQUOT,
                         "over quota: the kernel's events count at most %d cgroups for one user on "
                         "%s; ask for fewer",
                         CGROUP_BIDS_MAX, stake->pool->name);
    if (relatives > NESTED_MAX)
        return fault_set(fault, -EDQUOT,
                         "over quota: %d leases of yours already count this task; put the events "
                         "in fewer leases",
                         NESTED_MAX);
    return 0;
}

int lease_check_complexity(const struct lease *lease, size_t first, struct fault *fault)
{
    for (size_t s = first; lease->owner.is_limited && s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool && stake_check_complexity(lease->stakes[s], fault) < 0)
            return -EDQUOT;
    return 0;
}

int lease_charge_stakes(struct lease *lease, size_t first, struct fault *fault)
{
    int error = lease_check_complexity(lease, first, fault);

    if (!error)
        error = lease_set_charge(lease, LIMIT_PINNED, lease_pinned_counters(lease), fault);
    return error ? error : lease_charge_memory(lease, fault);
}

int lease_charge_target(struct lease *lease, size_t n_tasks, struct fault *fault)
{
    const size_t roster_cpus =
        lease_needs_roster(lease) ? cpuset_count(&lease->broker->online_cpus) : 0;

    const size_t rings = request_samples(&lease->request) ? 2 * cpuset_count(&lease->cpus) : 0;

    const size_t traces = lease_traces(lease) ? MAX(n_tasks, 1) * cpuset_count(&lease->cpus) : 0;

    /*
     * A pidfd and its directory, and an anchor on each task. An owner's connection pays for its
     * own.
     */
    const size_t watches = lease_ends_with_target(lease) ? 0 : 2 + n_tasks;

    return lease_set_charge(lease, LIMIT_DESCRIPTORS,
                            rings + traces + watches + (n_tasks ? (n_tasks + 1) * roster_cpus : 0),
                            fault);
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

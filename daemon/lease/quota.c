/* SPDX-License-Identifier: MIT */
/* What a lease is charged to its owner's ledger. */
#include <errno.h>
#include <sys/param.h>

#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/status.h"

int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct fault *fault)
{
    const size_t old = lease->charges[limit];

    if (n < old)
        ledger_refund(lease->ledger, limit, old - n);
    const int error = n > old ? ledger_charge(lease->ledger, limit, n - old, fault) : 0;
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
        const size_t counters = stake->pool ? stake_counters(stake) : 0;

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
        sizeof *lease + 3 * strlen(lease->request.events) +
        lease->events.n_events *
            (sizeof(struct event) + sizeof(struct strand) + sizeof(struct claim) +
             lease_rows_per_event(lease) * (sizeof(struct pmuc_count) + sizeof(struct draft)));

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

static unsigned stake_relatives(const struct stake *stake)
{
    unsigned n = 0;

    list_each(other, &stake->pool->stakes, const struct stake, link)
        n += other->lease->ledger == stake->lease->ledger &&
             (bid_descends_from(&stake->bid, &other->bid) ||
              bid_descends_from(&other->bid, &stake->bid));
    return n;
}

int lease_charge_stakes(struct lease *lease, struct fault *fault)
{
    /* Planning a chain takes time that grows with its square, and everyone waits for it. */
    for (size_t s = 0; lease->owner.is_limited && s < lease->n_stakes; s++)
        if (lease->stakes[s]->pool && lease->stakes[s]->bid.on_task &&
            stake_relatives(lease->stakes[s]) > NESTED_MAX)
            return fault_set(
                fault, -EDQUOT,
                "over quota: %d leases of yours already count this task; put the events "
                "in fewer leases",
                NESTED_MAX);
    const int error = lease_set_charge(lease, LIMIT_PINNED, lease_pinned_counters(lease), fault);

    return error ? error : lease_set_charge(lease, LIMIT_MEMORY, lease_memory(lease), fault);
}

int lease_charge_target(struct lease *lease, size_t n_tasks, struct fault *fault)
{
    const size_t roster_cpus =
        lease_needs_roster(lease) ? cpuset_count(&lease->broker->online_cpus) : 0;

    /* A pidfd and its directory; then an anchor on each task, and the roster's events. */
    return lease_set_charge(lease, LIMIT_DESCRIPTORS,
                            2 + n_tasks + (n_tasks ? (n_tasks + 1) * roster_cpus : 0), fault);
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

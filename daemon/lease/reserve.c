/* SPDX-License-Identifier: MIT */
#include "daemon/lease/reserve.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/arbiter/admit.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/status.h"

/* A pin on a task is spared, since it takes its counters only while that task runs. */
static bool stake_sets_counters_aside(const struct stake *stake)
{
    const struct bid *bid = &stake->bid;

    return bid->mode == BID_HOLD || bid->min_share ||
           (bid->mode == BID_PINNED && (stake->lease->uses_bpf || stake->pool->market.by_open));
}

int stake_spare_standing_leases(const struct stake *stake, bool *may_wait, struct errmsg *errmsg)
{
    struct pool *pool = stake->pool;
    struct cpuset cpus = {0};
    struct verdict verdict;
    unsigned wanted = 0;

    if ((stake->lease->owner.rights & RIGHT_DISPLACE) || !stake_sets_counters_aside(stake))
        return 0;
    list_each(lease, &pool->broker->keeper.leases, const struct lease, client_link) {
        for (size_t s = 0; lease->request.mode == PMUC_FLEXIBLE && s < lease->n_stakes; s++) {
            const struct stake *standing = lease->stakes[s];

            if (standing->pool != pool || !cpuset_overlaps(&standing->bid.cpus, &stake->bid.cpus))
                continue;
            wanted += stake_counters(standing);
            cpuset_unite(&cpus, &standing->bid.cpus);
        }
    }
    /* Against one user, their fair share is all that they want, up to half. */
    wanted = MIN(wanted, pool->constraints.model.counters / 2);
    if (!wanted)
        return 0;
    pool_invalidate(pool);
    pool->spared = (struct headroom){cpus, wanted};

    const struct market *market = pool_market(pool);
    const int error = market ? admit_bid(market, &stake->bid, &verdict) : -ENOMEM;
    pool_invalidate(pool);
    pool->spared.counters = 0;
    if (error || verdict.admitted)
        return error ? errmsg_no_memory(errmsg) : 0;
    *may_wait = !verdict.hopeless;
    return errmsg_set(
        errmsg, -EBUSY,
        "not enough %s counters: the standing leases are due %u, which leaves %u; ask "
        "for fewer, or for a rule that allows 'displace'",
        pool->name, wanted, verdict.free);
}

/* SPDX-License-Identifier: MIT */
#include "daemon/broker/charge.h"

#include "daemon/broker/end.h"
#include "daemon/lease/quota.h"

/* A detached lease goes only to make room for one lease, so no request can drop all of them. */
static bool broker_evict_orphan(struct broker *broker, const struct lease *lease, enum limit limit)
{
    list_each(orphan, &broker->orphans, struct lease, client_link) {
        if (orphan->state == LEASE_ENDED && orphan->quota == lease->quota &&
            (!orphan->detachment || (limit == LIMIT_LEASES && orphan->charges[limit]))) {
            broker_release(broker, orphan, RECLAIM_OWNER_GONE, "");
            return true;
        }
    }
    return false;
}

int broker_charge(struct broker *broker, struct lease *lease, enum limit limit, size_t n,
                  struct errmsg *errmsg)
{
    int error = lease_set_charge(lease, limit, n, errmsg);

    while (error && broker_evict_orphan(broker, lease, limit))
        error = lease_set_charge(lease, limit, n, errmsg);
    return error;
}

int broker_charge_entries(struct broker *broker, struct lease *lease, size_t first,
                          struct errmsg *errmsg)
{
    int error = lease_check_complexity(lease, first, errmsg);

    if (!error)
        error = first < lease->n_entries ? lease_check_pinned(lease, errmsg) : 0;
    if (!error)
        error = lease_charge_shared(lease, errmsg);
    return error ? error : broker_charge(broker, lease, LIMIT_MEMORY, lease_memory(lease), errmsg);
}

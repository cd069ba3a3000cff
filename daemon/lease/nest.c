/* SPDX-License-Identifier: MIT */
#include "daemon/lease/nest.h"

#include "daemon/lease/lease.h"
#include "daemon/lease/stake.h"

/* Among leases on one process, the lower rank covers the higher. */
static int target_rank(const struct target *target)
{
    if (target->inherit)
        return 0; /* a thread's too: /proc does not say which thread a child came from */
    return target->task ? 2 : 1;
}

static bool task_stake_encloses(const struct stake *outer_stake, const struct stake *inner_stake)
{
    const struct target *outer = outer_stake->lease->target, *inner = inner_stake->lease->target;

    for (size_t a = 0; a < inner->n_ancestors; a++) {
        if (inner->ancestors[a].pid != outer->pid ||
            inner->ancestors[a].born != outer->ancestors[0].born)
            continue;
        if (a > 0)
            return outer->inherit && inner->ancestors[a - 1].born >= outer->opened;
        if (target_rank(outer) != target_rank(inner))
            return target_rank(outer) < target_rank(inner);
        return (target_rank(outer) < 2 || outer->task == inner->task) &&
               outer_stake->bid.lease < inner_stake->bid.lease;
    }
    return false;
}

static bool stake_encloses(const struct stake *outer, const struct stake *inner)
{
    if (outer == inner || outer->bid.on_task != inner->bid.on_task ||
        outer->bid.in_cgroup != inner->bid.in_cgroup)
        return false;
    if (outer->bid.on_task)
        return task_stake_encloses(outer, inner);
    return cgroup_contains(outer->cgroup, inner->cgroup) &&
           (outer->cgroup->depth < inner->cgroup->depth || outer->bid.lease < inner->bid.lease);
}

/* Of two stakes that enclose the same third. */
static bool stake_is_deeper(const struct stake *stake, const struct bid *other)
{
    return !other || stake_encloses(CONTAINER_OF(other, const struct stake, bid), stake);
}

void nest_add(struct list *stakes, struct stake *stake)
{
    if (bid_is_cpu_wide(&stake->bid))
        return;
    list_each(other, stakes, struct stake, link)
        if (stake_encloses(other, stake) && stake_is_deeper(other, stake->bid.parent))
            stake->bid.parent = &other->bid;
    list_each(other, stakes, struct stake, link) {
        if (!stake_encloses(stake, other) || !stake_is_deeper(stake, other->bid.parent) ||
            bid_descends_from(&stake->bid, &other->bid))
            continue;
        other->bid.parent = &stake->bid;
    }
}

void nest_remove(struct list *stakes, const struct stake *stake)
{
    list_each(other, stakes, struct stake, link)
        if (other->bid.parent == &stake->bid)
            other->bid.parent = stake->bid.parent;
}

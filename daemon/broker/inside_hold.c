/* SPDX-License-Identifier: MIT */
#include "daemon/broker/inside_hold.h"

#include "daemon/lease/cgroups.h"
#include "daemon/lease/target.h"
#include "daemon/pool/entry.h"

/* Returns NULL for a pattern or a standing lease, which monitors many jobs and belongs to none. */
static const struct cgroup *lease_job_cgroup(const struct lease *lease)
{
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    return cgrp && !lease_has_pattern(lease) && lease->request.lifetime != PMUC_STANDING
               ? cgrp->cgroup
               : NULL;
}

/* Returns 1, 0, or a negative errno if the task has gone. */
static int hold_has_target(const struct pool_entry *hold, const struct target *target)
{
    struct cgroups *cgroups = hold->context->backend->cgroups;

    return cgroups->ops->has_task(cgroups, hold->cgroup, target->task ? target->task : target->pid);
}

static bool hold_covers(const struct pool_entry *hold, const struct lease *lease,
                        const struct pool_entry *entry)
{
    const struct cgroup *cgroup = lease_job_cgroup(lease);

    /* Only an inherited hold has room: a one-thread hold is filled by that thread's own events. */
    if (hold->set.demand.on_task)
        return hold->set.spec.target->inherit &&
               demand_descends_from(&entry->set.demand, &hold->set.demand);
    if (!hold->set.demand.in_cgroup)
        return false;
    return lease->target ? hold_has_target(hold, lease->target) > 0
                         : cgroup && cgroup_contains(hold->cgroup, cgroup);
}

static bool lease_owns_target(const struct lease *lease)
{
    struct errmsg unused;

    if (!lease->target)
        return lease_owns_cgroup(lease, lease_job_cgroup(lease));
    return !(lease->owner.rights & RIGHT_ANY_TASK) || lease_recheck_target(lease, &unused) == 0;
}

/* The newest hold is the innermost, and is itself inside the older ones of the same job. */
static const struct demand *broker_find_hold(struct broker *broker, const struct lease *lease,
                                             const struct pool_entry *entry)
{
    const struct list *visible = &entry->pool->visible;

    for (const struct list *link = visible->previous; link != visible; link = link->previous) {
        const struct pool_entry *hold = CONTAINER_OF(link, const struct pool_entry, dedup.link);
        const struct demand *demand = &hold->set.demand;

        if (demand->mode == DEMAND_HOLD && demand->state == DEMAND_GRANTED &&
            demand->lease < lease->id && cpuset_overlaps(demand->cpus, entry->set.demand.cpus) &&
            !(broker_lease_of(broker, hold)->request.flags & PMUC_OCCUPIED) &&
            hold_covers(hold, lease, entry) &&
            (broker_lease_of(broker, hold)->owner.uid == lease->owner.uid ||
             lease_owns_target(lease)))
            return demand;
    }
    return NULL;
}

void broker_find_holds(struct broker *broker, const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];
        const struct demand *demand = &entry->set.demand;

        if (!entry->pool || demand_is_cpu_wide(demand) || demand->state != DEMAND_QUEUED)
            continue;
        const struct demand *hold = broker_find_hold(broker, lease, entry);
        if (hold != demand->hold)
            pool_entry_set_hold(entry, hold);
    }
}

void lease_pass_holds(const struct lease *from, const struct lease *to)
{
    for (size_t f = 0; f < from->n_entries; f++)
        for (size_t t = 0; from->entries[f]->pool && t < to->n_entries; t++)
            if (to->entries[t]->pool == from->entries[f]->pool)
                pool_entry_pass_hold(from->entries[f], &to->entries[t]->set.demand);
}

bool broker_cgroup_is_held(struct broker *broker, const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->pool && broker_find_hold(broker, lease, lease->entries[e]))
            return true;
    return false;
}

bool pool_entry_has_left_hold(const struct pool_entry *entry)
{
    const struct pool_entry *hold = pool_entry_of_demand(entry->set.demand.hold);

    return hold && hold->cgroup && entry->set.spec.target &&
           hold_has_target(hold, entry->set.spec.target) == 0;
}

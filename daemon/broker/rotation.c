/* SPDX-License-Identifier: MIT */
#include "daemon/broker/rotation.h"

#include "daemon/base/time.h"

static bool lease_is_standing(const struct lease *lease)
{
    return lease->request.lifetime == PMUC_STANDING;
}

/* Standing leases are not rivals, or two of them would keep the rotation interval short. */
static bool broker_has_rival_for(struct broker *broker, const struct pool_entry *entry)
{
    list_each(other, &entry->pool->visible, const struct pool_entry, dedup.link)
        if (other->set.demand.lease != entry->set.demand.lease &&
            demand_takes_turns(&other->set.demand) &&
            cpuset_overlaps(other->set.demand.cpus, entry->set.demand.cpus) &&
            !lease_is_standing(broker_lease_of(broker, other)))
            return true;
    return false;
}

static bool broker_entry_gains(struct broker *broker, const struct pool_entry *entry)
{
    const struct eventset *set = &entry->set;
    /* With `slices_all`, the broker multiplexes only because the kernel rotated too slowly. */
    const bool could_rotate =
        set->allocation.rotates || (set->allocation.contended && entry->pool->input.slices_all);

    if (!could_rotate || !demand_takes_turns(&set->demand))
        return false;
    const struct lease *lease = broker_lease_of(broker, entry);
    const bool is_long_lived_monitor =
        lease_is_standing(lease) ||
        (demand_is_cpu_wide(&set->demand) &&
         time_since(lease->born, pmu_now(broker->backend->pmu)) >= MONITOR_IS_LONG_LIVED_AFTER);

    return !is_long_lived_monitor || broker_has_rival_for(broker, entry);
}

static bool broker_gains_from_short_turns(struct broker *broker)
{
    for (size_t p = 0; p < broker->pools.n; p++) {
        if (broker->pools.list[p]->kind != POOL_CORE)
            continue;
        list_each(entry, &broker->pools.list[p]->visible, const struct pool_entry, dedup.link)
            if (broker_entry_gains(broker, entry))
                return true;
    }
    return false;
}

void broker_adjust_rotation(struct broker *broker)
{
    pools_set_rotation(&broker->pools,
                       broker->context.settings->rotation_interval == ROTATION_AUTO &&
                           broker_gains_from_short_turns(broker));
}

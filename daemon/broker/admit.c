/* SPDX-License-Identifier: MIT */
#include "daemon/broker/admit.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/broker/outcome.h"
#include "daemon/broker/refusal.h"
#include "daemon/lease/open_error.h"
#include "daemon/pool/admit.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/outsiders.h"

int pool_entry_blame_outsider(const struct pool_entry *entry, const struct cpuset *cpus,
                              struct errmsg *errmsg)
{
    struct cpuset_text text;

    return errmsg_set(errmsg, -EBUSY_FOR_NOW,
                      "not enough %s counters on CPU %.200s: something outside the broker holds "
                      "some, or the events need the same counter or filter as another; ask for "
                      "fewer, or make the lease flexible",
                      entry->pool->name, cpuset_format(cpus, &text));
}

/*
 * The kernel stops and reprograms the PMU at each switch between cgroups that have events. A user's
 * cgroup events would thus take counting time from a CPU-wide pinned lease.
 */
static bool entry_has_user_cgroup_events(struct broker *broker, const struct pool_entry *entry)
{
    return entry->set.spec.cgroup && entry->set.demand.mode != DEMAND_HOLD &&
           broker_lease_of(broker, entry)->owner.is_limited;
}

/* The PMU is reprogrammed in kernel mode, so only a pin that counts kernel mode loses time. */
static bool entry_pins_kernel_mode(struct broker *broker, const struct pool_entry *entry)
{
    if (entry->set.demand.mode != DEMAND_PINNED ||
        broker_lease_of(broker, entry)->request.scope != PMUC_SYSTEM)
        return false;
    for (size_t g = 0; g < entry->set.n_groups; g++)
        for (size_t e = 0; e < entry->set.groups[g].n_events; e++)
            if (!(entry->set.groups[g].encodings[e].exclude & EXCLUDE_KERNEL))
                return true;
    return false;
}

/* Refuses a user's cgroup events beside a CPU-wide pin that counts kernel mode, and vice versa. */
static int broker_protect_pins(struct broker *broker, const struct pool_entry *entry,
                               struct errmsg *errmsg)
{
    const bool disturbs = entry_has_user_cgroup_events(broker, entry),
               pins_kernel = entry_pins_kernel_mode(broker, entry);

    if (entry->pool->kind != POOL_CORE || (!disturbs && !pins_kernel) ||
        broker->context.settings->cgroup_method != CGROUPS_AUTO)
        return 0;
    list_each(other, &entry->pool->entries, const struct pool_entry, link) {
        if (other->set.demand.state != DEMAND_GRANTED ||
            !cpuset_overlaps(other->set.spec.cpus, entry->set.spec.cpus) ||
            !(disturbs ? entry_pins_kernel_mode(broker, other)
                       : entry_has_user_cgroup_events(broker, other)))
            continue;
        broker_note_holder(broker, other);
        return errmsg_set(errmsg, -EBUSY_FOR_NOW,
                          "the kernel's cgroup events would take kernel-mode time from a CPU-wide "
                          "pin at each switch, and lease %" PRIu64 " has %s; wait for it, or %s",
                          other->set.demand.lease, disturbs ? "such a pin" : "such events",
                          disturbs ? "count the processes" : "count user mode only");
    }
    return 0;
}

/*
 * A pin on a task is exempt, because it takes its counters only while that task runs. So is a lease
 * that wants no more than the hold around it has set aside.
 */
static bool pool_entry_sets_counters_aside(const struct pool_entry *entry)
{
    const struct demand *demand = &entry->set.demand;

    if (demand->hold && eventset_counters(&entry->set) <=
                            eventset_counters(&pool_entry_of_demand(demand->hold)->set))
        return false;
    return demand->mode == DEMAND_HOLD || demand->min_share ||
           (demand->mode == DEMAND_PINNED && (entry->bpf || entry->pool->input.by_open));
}

struct headroom broker_standing_reserve(struct broker *broker, const struct pool_entry *entry)
{
    const struct pool *pool = entry->pool;
    struct cpuset cpus = {0};
    unsigned wanted = 0;

    if ((broker_lease_of(broker, entry)->owner.rights & RIGHT_DISPLACE) ||
        !pool_entry_sets_counters_aside(entry))
        return (struct headroom){0};
    list_each(lease, &broker->standing_owner.leases, const struct lease, client_link) {
        for (size_t e = 0; lease->request.mode == PMUC_FLEXIBLE && e < lease->n_entries; e++) {
            const struct pool_entry *standing = lease->entries[e];

            if (standing->pool != pool ||
                !cpuset_overlaps(standing->set.demand.cpus, entry->set.spec.cpus))
                continue;
            wanted += eventset_counters(&standing->set);
            cpuset_unite(&cpus, standing->set.demand.cpus);
        }
    }
    /* A user must leave the standing leases the counters they want, up to half of all counters. */
    return (struct headroom){cpus, MIN(wanted, pool->constraints.model.counters / 2)};
}

/* Refuses a hold, minimum share or pin that would take the standing leases' fair share. */
static int broker_spare_standing_leases(struct broker *broker, const struct pool_entry *entry,
                                        struct errmsg *errmsg)
{
    const struct headroom reserve = broker_standing_reserve(broker, entry);
    struct verdict verdict;

    if (!reserve.counters)
        return 0;
    if (pool_ask_beside(entry, &reserve, &verdict) < 0)
        return errmsg_no_memory(errmsg);
    if (verdict.admitted)
        return 0;
    list_each(lease, &broker->standing_owner.leases, const struct lease, client_link)
        for (size_t e = 0; lease->request.mode == PMUC_FLEXIBLE && e < lease->n_entries; e++)
            if (lease->entries[e]->pool == entry->pool &&
                cpuset_overlaps(lease->entries[e]->set.demand.cpus, entry->set.spec.cpus))
                broker_note_holder(broker, lease->entries[e]);
    return errmsg_set(
        errmsg, verdict.never_fits ? -EBUSY : -EBUSY_FOR_NOW,
        "not enough %s counters: the standing leases are due %u, which leaves %u; ask "
        "for fewer, or for a rule that allows 'displace'",
        entry->pool->name, reserve.counters, verdict.free);
}

int broker_admit(struct broker *broker, const struct pool_entry *entry, struct errmsg *errmsg)
{
    struct admission admission;

    broker_note_asker(broker, entry);
    if (!entry->pool)
        return 0;
    pool_check_watchdog(entry->pool);
    if (broker_protect_pins(broker, entry, errmsg) < 0)
        return -EBUSY_FOR_NOW;
    if (pool_admit(entry, &admission) < 0)
        return errmsg_no_memory(errmsg);
    if (!admission.verdict.admitted) {
        broker_explain_refusal(broker, entry, &admission.verdict, errmsg);
        return admission.verdict.never_fits ? -EBUSY : -EBUSY_FOR_NOW;
    }
    if (admission.probe_failed)
        return pool_entry_blame_outsider(entry, &admission.failed_cpus, errmsg);
    return broker_spare_standing_leases(broker, entry, errmsg);
}

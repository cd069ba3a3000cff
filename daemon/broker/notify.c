/* SPDX-License-Identifier: MIT */
#include "daemon/broker/notify.h"

#include <sys/param.h>

#include "daemon/broker/outcome.h"
#include "daemon/lease/cpuset.h"
#include "daemon/pool/outsiders.h"
#include "daemon/pool/schedule.h"

enum {
    ANNOUNCE_AT_MOST = 128 << 10, /* bytes of records in a large queue */
};

void lease_notify(const struct lease *lease, enum pmuc_notice_type type, const struct cpuset *cpus,
                  const char *message)
{
    struct cpuset_text text;
    const struct pmuc_notice notice = {
        .lease = lease->id,
        .type = type,
        .cpus = cpus ? cpuset_format(cpus, &text) : "",
        .message = message,
    };

    if (lease->client)
        lease->client->notify(lease->client, &notice);
}

/* Adds the CPUs on which the entry is in the state that a notice of `type` reports. */
static void pool_entry_find_health(const struct pool_entry *entry, enum pmuc_notice_type type,
                                   struct cpuset *cpus)
{
    if (type == (entry->set.demand.mode == DEMAND_FLEXIBLE ? PMUC_STARVED : PMUC_PREEMPTED))
        cpuset_unite(cpus, allocation_denied(&entry->set.allocation));
    for (size_t c = 0; type == PMUC_LOST && c < entry->set.n_cpus; c++) {
        if (entry->set.cpus[c].losing && entry->set.cpus[c].cpu >= 0)
            cpuset_add(cpus, entry->set.cpus[c].cpu);
        else if (entry->set.cpus[c].losing)
            cpuset_unite(cpus, entry->set.demand.cpus);
    }
}

/* Returns whether one of the lease's groups could run if the NMI watchdog were off. */
static bool lease_is_starved_by_watchdog(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool_entry *entry = lease->entries[e];
        const int cpu = cpuset_next(allocation_denied(&entry->set.allocation), -1);
        const int watchdog =
            cpu < 0 ? -1 : pool_find_watchdog(entry->pool, &entry->pool->outside[cpu]);
        struct load load = {0};

        if (watchdog < 0)
            continue;
        load.taken.events[watchdog] = 1;
        for (size_t g = 0; g < entry->set.demand.n_groups; g++)
            if (!load_fits_with(&load, &entry->set.demand.groups[g].load,
                                &entry->pool->constraints.model))
                return true;
    }
    return false;
}

/* This check must be quick, because every lease of a pool is reviewed after each plan. */
static bool lease_is_healthy(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++)
        if (lease->entries[e]->health_changed || lease->entries[e]->set.allocation.is_denied ||
            lease->entries[e]->set.exceeds_budget)
            return false;
    for (size_t e = 0; e < lease->n_entries; e++)
        for (size_t c = 0; c < lease->entries[e]->set.n_cpus; c++)
            if (lease->entries[e]->set.cpus[c].losing)
                return false;
    return lease->health == PMUC_RESUMED && !lease->n_pending && !lease->missed_a_cgroup;
}

void broker_review_health(struct broker *broker, struct lease *lease)
{
    static const char *const messages[] = {
        [PMUC_PREEMPTED] =
            "another lease has preempted this one; it will resume when there is room",
        [PMUC_LOST] = "counters, or part of a minimum share, were lost to something outside the "
                      "broker, or to a CPU going "
                      "offline; the broker will take them back when it can",
        [PMUC_STARVED] =
            "a group does not fit in the counters that are not pinned, or the branch recorder is "
            "pinned with another filter; it will be counted when there is room",
        [PMUC_RESUMED] = "the lease has its counters again",
    };
    enum pmuc_notice_type type = PMUC_PREEMPTED;
    const bool lacks_cgroups = lease->n_pending || lease->missed_a_cgroup;

    if (lease->state != LEASE_ACTIVE || lease_is_healthy(lease))
        return;

    struct cpuset cpus = {0};
    bool exceeds_budget = false;
    for (; type != PMUC_RESUMED; type++) {
        for (size_t e = 0; e < lease->n_entries; e++) {
            lease->entries[e]->health_changed = false;
            pool_entry_find_health(lease->entries[e], type, &cpus);
            if (type == PMUC_LOST && lease->entries[e]->set.exceeds_budget) {
                const struct cpuset unbudgeted = lease_unbudgeted_cpus(lease, lease->entries[e]);

                cpuset_unite(&cpus, &unbudgeted);
                exceeds_budget = true;
            }
        }
        if (type == PMUC_LOST && lacks_cgroups)
            cpus = *lease->cpus;
        if (!cpuset_is_empty(&cpus))
            break;
    }
    cpuset_intersect(&cpus, &lease->backend->pmu->possible_cpus);
    const uint64_t key = type == PMUC_RESUMED ? 0 : table_key(&cpus, sizeof cpus);
    if (type == lease->health && key == lease->health_key)
        return;
    broker->totals.health_changes[type] += type != lease->health;
    lease->health = type;
    lease->health_key = key;
    lease_sync_entries(lease);
    const char *message = type == PMUC_LOST && lacks_cgroups
                              ? "a new cgroup is not being counted, for want of counters or quota; "
                                "see the broker's log"
                              : messages[type];
    if (exceeds_budget)
        message = "the target's cpuset has gained CPUs on which the lease does not fit; it will "
                  "have its counters again when there is room, or when the cpuset shrinks";
    if (type == PMUC_STARVED && lease_is_starved_by_watchdog(lease))
        message = "a group needs a counter that the NMI watchdog holds (" WATCHDOG_ADVICE
                  "); split the group";
    broker_record_health(broker, lease, &cpus, message);
    lease_notify(lease, type, &cpus, message);
}

void lease_announce_records(struct lease *lease)
{
    if (lease->told_of_records || !lease->queue.bytes ||
        lease->queue.length < MIN(lease->queue.capacity / 8, (size_t)ANNOUNCE_AT_MOST))
        return;
    lease->told_of_records = true;
    lease_notify(lease, PMUC_RECORDS, NULL, "records are waiting to be read");
}

void broker_notify_after_read(struct broker *broker, struct lease *lease)
{
    bool health_changed = false;

    /* Check here too: frequent reads keep the rings below their watermarks, so poll() is silent. */
    if (lease->state == LEASE_ACTIVE)
        lease_announce_records(lease);
    for (size_t e = 0; e < lease->n_entries; e++)
        health_changed |= lease->entries[e]->health_changed;
    if (health_changed)
        broker_review_health(broker, lease);
}

void broker_review_pool(struct broker *broker, const struct pool *pool, bool all)
{
    uint64_t reviewed = 0; /* avoids one review per cgroup for a lease with a pattern */

    list_each(entry, &pool->visible, const struct pool_entry, dedup.link) {
        if ((all && entry->set.demand.lease != reviewed) || entry->health_changed)
            broker_review_health(broker, broker_lease_of(broker, entry));
        reviewed = entry->set.demand.lease;
    }
}

int broker_replan_pool(struct broker *broker, struct pool *pool)
{
    const int result = pool_replan(pool);

    if (result > 0)
        broker_review_pool(broker, pool, true);
    return MIN(result, 0);
}

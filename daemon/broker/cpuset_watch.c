/* SPDX-License-Identifier: MIT */
#include "daemon/broker/cpuset_watch.h"

#include "daemon/base/time.h"
#include "daemon/broker/admit.h"
#include "daemon/broker/inside_hold.h"
#include "daemon/broker/notify.h"
#include "daemon/lease/cpuset.h"
#include "daemon/lease/rows.h"
#include "daemon/pool/admit.h"
#include "daemon/pool/entry.h"

/* A round rereads LEASES_PER_ROUND cpusets. A round over all leases runs for ROUND_TAKES. */
enum {
    LEASES_PER_ROUND = 8,
};
#define ROUND_TAKES (3 * MILLISECOND)

#define FRESH_FOR (100 * MILLISECOND)

void broker_watch_cpuset(struct broker *broker, struct lease *lease)
{
    list_remove(&lease->cpuset_link);
    if (lease->cpuset_read_at)
        list_append(lease_is_confined(lease) ? &broker->confined : &broker->unconfined,
                    &lease->cpuset_link);
}

static bool pool_entry_is_out_of_date(const struct lease *lease, const struct pool_entry *entry)
{
    const struct cpuset cpus = lease_budget_in(lease, entry->pool, &entry->set.spec);

    return entry->pool && (!cpuset_equal(&cpus, entry->set.demand.cpus) ||
                           entry->set.exceeds_budget || pool_entry_has_left_hold(entry));
}

/* A task's flexible events run as planned on any CPU where no other lease has counters. */
static bool pool_entry_may_have_missed(const struct pool_entry *entry, const struct cpuset *cpus)
{
    if (!entry->set.demand.on_task || !entry->set.allocation.contended)
        return !cpuset_is_empty(cpus);
    list_each(other, &entry->pool->visible, const struct pool_entry, dedup.link)
        if (!other->set.demand.on_task && cpuset_overlaps(other->set.demand.cpus, cpus))
            return true;
    return false;
}

/* Makes the next read blame lost time on the cpuset. Returns whether time may have been lost. */
static bool lease_blame_cpuset(const struct lease *lease)
{
    bool is_late = false;

    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];
        const struct cpuset cpus = lease_unbudgeted_cpus(lease, entry);

        if (!entry->pool || entry->set.exceeds_budget)
            continue;
        entry->set.exceeded_budget |= !cpuset_is_empty(&cpus);
        is_late |= pool_entry_may_have_missed(entry, &cpus);
    }
    return is_late;
}

static bool lease_is_exact(const struct lease *lease)
{
    for (size_t r = 0; r < lease->n_rows; r++)
        if (lease->rows[r].status != PMUC_EXACT && lease->rows[r].status != PMUC_NOT_SUPPORTED)
            return false;
    return !lease_has_pattern(lease);
}

/*
 * Reads the lease before its CPUs are updated. The target may have run on its new CPUs for some
 * time. A pinned lease shows exactly what it lost there, but a flexible lease cannot tell that loss
 * from ordinary multiplexing.
 */
static void lease_read_before_change(struct lease *lease)
{
    const uint64_t epoch = ++lease->context->counters.epoch;
    const bool is_late = lease_blame_cpuset(lease);

    if (lease->request.mode == PMUC_FLEXIBLE) {
        lease_read(lease);
        gaps_add(&lease->gaps, lease->counting,
                 is_late && !lease_is_exact(lease) ? PMUC_GAP_CPUSET : 0);
        return;
    }
    if (lease->uses_bpf)
        bpf_reader_read(&lease->bpf, epoch);
    for (size_t e = 0; e < lease->n_entries; e++)
        pool_entry_read(lease->entries[e], epoch);
    /*
     * A pin that has failed cannot be read until it runs again, so the reads above may not have
     * seen its lost time. The next read must therefore blame the cpuset too.
     */
    lease_blame_cpuset(lease);
}

static void broker_rebudget(struct broker *broker, const struct lease *lease,
                            struct pool_entry *entry)
{
    struct cpuset cpus = lease_budget_in(lease, entry->pool, &entry->set.spec);
    const bool is_granted = entry->set.demand.state == DEMAND_GRANTED;
    const bool has_left_hold = pool_entry_has_left_hold(entry);

    if (is_granted)
        cpuset_intersect(&cpus, entry->set.demand.cpus);
    /* Without its hold, the entry must find room on all its CPUs anew. */
    if (has_left_hold && is_granted)
        cpus = (struct cpuset){0};
    /* If memory runs out, the entry keeps all its CPUs until the next round. */
    if (pool_entry_set_cpus(entry, &cpus) < 0)
        return;
    if (has_left_hold)
        pool_entry_set_hold(entry, NULL);
    if (!is_granted)
        return;
    const struct headroom reserve = broker_standing_reserve(broker, entry);

    /* If memory runs out, the entry gains no CPU now, and asks again at the next round. */
    pool_extend(entry, lease_unbudgeted_cpus(lease, entry), &reserve);
    cpus = lease_unbudgeted_cpus(lease, entry);
    entry->set.exceeds_budget = !cpuset_is_empty(&cpus);
    entry->health_changed = true;
}

static void broker_follow_cpuset(struct broker *broker, struct lease *lease)
{
    bool changes = false;

    if (lease->state != LEASE_ATTACHING)
        lease_read_cpuset(lease);
    broker_watch_cpuset(broker, lease);
    for (size_t e = 0; lease->state != LEASE_ATTACHING && e < lease->n_entries; e++)
        changes |= pool_entry_is_out_of_date(lease, lease->entries[e]);
    if (!changes)
        return;
    if (lease->state == LEASE_ACTIVE)
        lease_read_before_change(lease);
    for (size_t e = 0; e < lease->n_entries; e++)
        if (pool_entry_is_out_of_date(lease, lease->entries[e]))
            broker_rebudget(broker, lease, lease->entries[e]);
    broker_notify_after_read(broker, lease);
}

/* A lease goes to the end of a list once it is read, so the round stops at the old end. */
static void broker_follow_list(struct broker *broker, struct list *leases, uint64_t end)
{
    const struct list *last = leases->previous;
    bool is_done = list_is_empty(leases);

    for (unsigned n = 0; !is_done && (n < LEASES_PER_ROUND || pmu_now(broker->backend->pmu) < end);
         n++) {
        is_done = leases->next == last;
        broker_follow_cpuset(broker, CONTAINER_OF(leases->next, struct lease, cpuset_link));
    }
}

void broker_follow_cpusets(struct broker *broker, bool all)
{
    struct pmu *pmu = broker->backend->pmu;

    /* Newly confined leases go first, so that they give up CPUs before others ask for more. */
    if (all)
        broker_follow_list(broker, &broker->unconfined, pmu_now(pmu) + ROUND_TAKES);
    broker_follow_list(broker, &broker->confined, all ? pmu_now(pmu) + ROUND_TAKES : 0);
}

void broker_follow_cpuset_before_read(struct broker *broker, struct lease *lease)
{
    if (lease_is_confined(lease) && !list_is_empty(&lease->cpuset_link) &&
        time_since(lease->cpuset_read_at, pmu_now(broker->backend->pmu)) >= FRESH_FOR)
        broker_follow_cpuset(broker, lease);
}

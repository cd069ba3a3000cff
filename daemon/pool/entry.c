/* SPDX-License-Identifier: MIT */
#include "daemon/pool/entry.h"

#include <stdlib.h>

#include "daemon/arbiter/admit.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/pool/dedup.h"
#include "daemon/pool/nest.h"

void pool_entry_set_cgroup(struct pool_entry *entry, const struct cgroup *cgroup)
{
    pool_invalidate(entry->pool);
    nest_remove(entry);
    entry->cgroup = cgroup;
    entry->set.demand.in_cgroup = cgroup;
    for (size_t g = 0; g < entry->set.n_groups; g++)
        entry->set.demand.groups[g].key = cgroup ? 0 : entry->set.groups[g].shared->key;
    nest_add(entry);
}

int pool_entry_enter(struct pool_entry *entry)
{
    struct pool *pool = entry->pool;
    const int error = eventset_finish(&entry->set);

    if (error || !pool)
        return error;
    pool_invalidate(pool);
    list_append(&pool->entries, &entry->link);
    dedup_enter(entry);
    nest_add(entry);
    /*
     * These entries are planned by cgroup. A cgroup's core counters are free while it is off the
     * CPU. Its breakpoints keep their debug registers, so they stay CPU-wide. A hold on debug
     * registers is the exception: it serves breakpoints on the cgroup's tasks, which the kernel
     * reserves by task.
     */
    if (entry->set.spec.cgroup &&
        (pool->kind == POOL_CORE ||
         (pool->kind == POOL_DEBUG && entry->set.demand.mode == DEMAND_HOLD)))
        pool_entry_set_cgroup(entry, entry->set.spec.cgroup);
    return 0;
}

int pool_entry_add_cpu(struct pool_entry *entry, int cpu)
{
    const struct pmu *pmu = entry->context->backend->pmu;

    if (entry->set.is_open) {
        struct eventset_cpu *added = eventset_add_cpu(&entry->set, cpu);

        if (!added)
            return -ENOMEM;
        eventset_cpu_rebase(&entry->set, added, ++entry->context->counters.epoch);
    }
    if (entry->pool)
        pool_invalidate(entry->pool);
    /*
     * An entry that a cpuset confines gets the CPU later, once the broker finds it in that cpuset.
     * A set that lacks a possible CPU has a copy already, so neither addition can fail.
     */
    if (cpuset_equal(entry->set.demand.cpus, entry->set.spec.cpus))
        stored_cpus_add(&entry->set.demand.cpus, cpu, pmu);
    stored_cpus_add(&entry->set.spec.cpus, cpu, pmu);
    return 0;
}

int pool_entry_set_cpus(struct pool_entry *entry, const struct cpuset *cpus)
{
    pool_invalidate(entry->pool);
    dedup_show(entry);
    eventset_note_change(&entry->set);
    const int error = stored_cpus_set(&entry->set.demand.cpus, cpus, entry->context->backend->pmu);
    dedup_update_key(entry);
    return error;
}

void pool_entry_set_hold(struct pool_entry *entry, const struct demand *hold)
{
    pool_invalidate(entry->pool);
    dedup_show(entry);
    eventset_note_change(&entry->set);
    entry->set.demand.hold = hold;
}

void pool_entry_pass_hold(const struct pool_entry *from, const struct demand *to)
{
    if (from->set.demand.mode == DEMAND_HOLD)
        list_each(inner, &from->pool->entries, struct pool_entry, link)
            if (inner->set.demand.hold == &from->set.demand)
                pool_entry_set_hold(inner, to);
}

void pool_entry_set_replaced(struct pool_entry *entry, bool is_replaced)
{
    if (!entry->pool)
        return;
    pool_invalidate(entry->pool);
    dedup_show(entry);
    entry->set.demand.state = is_replaced ? DEMAND_REPLACED : DEMAND_GRANTED;
}

static bool pool_entry_has_room_again(const struct pool_entry *entry)
{
    if (!entry->set.demand.on_task ||
        cpuset_overlaps(&entry->pool->suspect_cpus, entry->set.demand.cpus))
        return false;
    const struct cpuset cpus = pool_outside_cpus(entry->pool);

    if (!cpuset_overlaps(&cpus, entry->set.demand.cpus))
        return true;

    /* Some outsiders stay for good, as the NMI watchdog does, and the pins may fit beside them. */
    const struct pool_demand *input = pool_arbiter_input(entry->pool);
    return input && admit_all_granted(input);
}

static void pool_entry_note_result(struct pool_entry *entry, const struct read_result *result)
{
    struct pool *pool = entry->pool;

    /* An estimate depends on when it was read, so a later read cannot stand in for this one. */
    if (entry->set.allocation.contended || entry->set.switching || result->health_changed)
        eventset_note_change(&entry->set);
    entry->health_changed |= result->health_changed;
    if (result->cpu_was_offline)
        entry->context->cpus_are_stale = entry->context->changed = true;
    if (!pool)
        return;
    if (result->awaits_room && pool_entry_has_room_again(entry)) {
        eventset_confirm_room(&entry->set);
        entry->health_changed = true;
    }
    cpuset_unite(&pool->suspect_cpus, &result->suspect_cpus);
    /* Flexible uncore groups are pinned in the kernel while they all fit; see switch.c. */
    entry->crowded |=
        result->crowded || (result->is_unreadable && pool->kind == POOL_UNCORE &&
                            entry->set.demand.mode == DEMAND_FLEXIBLE && !pool->pin_failed);
}

void pool_entry_read(struct pool_entry *entry, uint64_t epoch)
{
    if (!entry->set.is_open)
        return;
    const struct read_result result = eventset_read(&entry->set, epoch);

    pool_entry_note_result(entry, &result);
    if (entry->bpf && (entry->set.allocation.contended || entry->set.switching))
        bpf_reader_read(entry->bpf, epoch);
    eventset_end_read(&entry->set);
    if (entry->dedup.is_hidden && (entry->health_changed || entry->crowded))
        dedup_show(entry);
}

void pool_entry_read_quickly(struct pool_entry *entry, uint64_t epoch)
{
    if (!eventset_can_read_quickly(&entry->set)) {
        pool_entry_read(entry, epoch);
        return;
    }
    const struct read_result result = eventset_read_quickly(&entry->set, epoch);
    pool_entry_note_result(entry, &result);
}

void pool_entry_withdraw(struct pool_entry *entry)
{
    if (!list_is_empty(&entry->link)) {
        pool_invalidate(entry->pool);
        dedup_show(entry);
    }
    eventset_close(&entry->set);
    entry->set.demand.state = DEMAND_QUEUED;
}

void pool_entry_free(struct pool_entry *entry)
{
    pool_entry_withdraw(entry);
    if (!list_is_empty(&entry->link)) {
        pool_entry_pass_hold(entry, entry->set.demand.hold);
        nest_remove(entry);
        dedup_leave(entry);
        list_remove(&entry->link);
        entry->pool->pin_failed &= !list_is_empty(&entry->pool->entries);
    }
    eventset_clear(&entry->set);
    list_remove(&entry->cgroup_link);
    free(entry);
}

/* SPDX-License-Identifier: MIT */
#include "daemon/lease/hotplug.h"

#include "daemon/counter/eventset_open.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/target.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/switch.h"

/* Per-CPU rows, rings, inherited events and core types cannot be added after the grant. */
static bool lease_can_extend_to(const struct lease *lease, int cpu)
{
    bool uses_core = false, has_core_type = false;

    if (lease->target || lease->sampler || lease->trace || (lease->request.flags & PMUC_PER_CPU))
        return false;
    for (size_t e = 0; e < lease->n_entries; e++) {
        const struct pool *pool = lease->entries[e]->pool;

        uses_core |= pool && pool->kind == POOL_CORE;
        has_core_type |= pool && pool->kind == POOL_CORE && cpuset_has(&pool->input.cpus, cpu);
    }
    return has_core_type || !uses_core;
}

/* An uncore PMU is opened once for each package, on the CPU that was in its cpumask at the time. */
static bool pool_entry_needs_cpu(const struct pool_entry *entry, int cpu)
{
    const struct pool *pool = entry->pool;

    if (!pool || pool->kind != POOL_UNCORE)
        return !cpuset_has(entry->set.spec.cpus, cpu) &&
               (!pool || cpuset_has(&pool->input.cpus, cpu));
    cpuset_each(other, entry->set.demand.cpus)
        if (catalog_find_reader(pool->context->catalog, pool->source, other) == cpu)
            return false;
    return cpuset_has(&pool->source->cpus, cpu);
}

static void lease_extend_to(struct lease *lease, int cpu)
{
    struct cpuset cpus = *lease->cpus;
    int error = 0;

    if (lease->uses_bpf)
        bpf_reader_read(&lease->bpf, ++lease->context->counters.epoch);
    for (size_t e = 0; !error && e < lease->n_entries; e++)
        if (pool_entry_needs_cpu(lease->entries[e], cpu))
            error = pool_entry_add_cpu(lease->entries[e], cpu);
    cpuset_add(&cpus, cpu);
    if (!error)
        lease_set_cpus(lease, &cpus);
    if (lease->uses_bpf)
        bpf_reader_rebase(&lease->bpf);
}

void lease_follow_cpus(struct lease *lease, uint64_t epoch)
{
    const struct cpuset missing = lease_missing_among(lease, lease->backend->usable_cpus);

    lease_note_change(lease);
    if (lease->state == LEASE_ACTIVE)
        lease_update_gaps(lease);
    if (lease->state == LEASE_ACTIVE || lease->state == LEASE_QUEUED)
        cpuset_each(cpu, &missing)
            if (lease_can_extend_to(lease, cpu))
                lease_extend_to(lease, cpu);
    /* The kernel drops a CPU's events when it goes offline, and does not bring them back. */
    for (size_t e = 0; lease->state == LEASE_ACTIVE && e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        if (entry->set.demand.on_task)
            continue;
        pool_entry_read(entry, epoch);
        eventset_drop_offline(&entry->set);
        if (!entry->pool) {
            pool_entry_want(entry);
            pool_entry_enable(entry);
        }
    }
}

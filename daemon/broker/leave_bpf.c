/* SPDX-License-Identifier: MIT */
#include "daemon/broker/leave_bpf.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/counter/perf_group.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/schedule.h"

/* A disabled event takes no counter, and enabling an open event cannot fail. */
static int eventset_cpu_open_disabled(const struct pool_entry *entry,
                                      const struct eventset_cpu *on_cpu)
{
    if (!cpuset_has(&entry->context->backend->online_cpus, on_cpu->cpu))
        return 0;
    eventset_cpu_start_clocks(on_cpu);
    int error = on_cpu->ref_clock ? on_cpu->ref_clock->perf_group->error : 0;
    for (size_t g = 0; !error && g < entry->set.n_groups; g++)
        error = perf_group_open(on_cpu->readers[g].counter->perf_group, NULL, 0);
    return error;
}

static int lease_make_successors(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        entry->set.spec.cgroup = lease_first_cgroup(lease)->cgroup;
        if (!ARRAY_NEW(entry->set.successors, entry->set.n_cpus))
            return -ENOMEM;
        for (size_t c = 0; c < entry->set.n_cpus; c++) {
            entry->set.successors[c] =
                (struct eventset_cpu){.cpu = entry->set.cpus[c].cpu, .has_left_bpf = true};
            int error = eventset_cpu_prepare(&entry->set, &entry->set.successors[c]);

            if (!error)
                error = eventset_cpu_open_disabled(entry, &entry->set.successors[c]);
            if (error)
                return error;
        }
    }
    return 0;
}

static void lease_drop_successors(const struct lease *lease)
{
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        for (size_t c = 0; entry->set.successors && c < entry->set.n_cpus; c++)
            eventset_cpu_release(&entry->set, &entry->set.successors[c]);
        free(TAKE(entry->set.successors));
        entry->set.spec.cgroup = NULL;
    }
}

static bool pool_pins_group_counter(const struct pool *pool, const struct group_counter *counter)
{
    list_each(entry, &pool->entries, const struct pool_entry, link) {
        const struct eventset_cpu *on_cpu =
            entry->set.demand.mode == DEMAND_PINNED && demand_is_cpu_wide(&entry->set.demand) &&
                    cpuset_has(entry->set.demand.cpus, counter->perf_group->spec.cpu) &&
                    !cpuset_has(allocation_denied(&entry->set.allocation),
                                counter->perf_group->spec.cpu)
                ? eventset_find_cpu(&entry->set, counter->perf_group->spec.cpu)
                : NULL;

        for (size_t g = 0; on_cpu && g < entry->set.n_groups; g++)
            if (on_cpu->readers[g].counter == counter)
                return true;
    }
    return false;
}

/*
 * Releases the entry's shared counters on a CPU, and puts its cgroup events in their place. Other
 * leases on those counters may be flexible, and must not stay pinned where the new events need
 * room.
 */
static void pool_entry_swap_in_successor(struct pool_entry *entry, int cpu)
{
    struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);

    if (!on_cpu)
        return;
    for (size_t g = 0; entry->pool && g < entry->set.n_groups; g++) {
        const struct group_counter *counter = on_cpu->readers[g].counter;

        if (counter->perf_group->spec.pinned && !pool_pins_group_counter(entry->pool, counter))
            perf_group_repin(counter->perf_group, false, false);
    }
    eventset_cpu_release(&entry->set, on_cpu);
    *on_cpu = entry->set.successors[on_cpu - entry->set.cpus];
}

/* Starts the entry's pins on a CPU at once. The next plan starts its flexible groups. */
static void pool_entry_start_successor(struct pool_entry *entry, int cpu)
{
    struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);
    const bool starts =
        !entry->pool ||
        (entry->set.demand.mode == DEMAND_PINNED && eventset_may_run_on(&entry->set, cpu) &&
         !cpuset_has(allocation_denied(&entry->set.allocation), cpu));

    if (!on_cpu || !cpuset_has(&entry->context->backend->online_cpus, cpu))
        return;
    for (size_t g = 0; starts && g < entry->set.n_groups; g++) {
        on_cpu->readers[g].counter->wanted = true;
        perf_group_enable(on_cpu->readers[g].counter->perf_group);
    }
    eventset_cpu_rebase(&entry->set, on_cpu, ++entry->context->counters.epoch);
}

static void leases_change_cpu(struct lease *const *leases, size_t n, int cpu)
{
    for (size_t l = 0; l < n; l++)
        if (leases[l]->state == LEASE_ACTIVE)
            cgroup_counts_leave_cpu(&lease_first_cgroup(leases[l])->bpf, &leases[l]->bpf, cpu);
    for (size_t l = 0; l < n; l++)
        for (size_t e = 0; e < leases[l]->n_entries; e++)
            pool_entry_swap_in_successor(leases[l]->entries[e], cpu);
    for (size_t l = 0; l < n; l++) {
        for (size_t e = 0; e < leases[l]->n_entries; e++)
            pool_entry_start_successor(leases[l]->entries[e], cpu);
        if (leases[l]->state == LEASE_ACTIVE && cpuset_has(leases[l]->cpus, cpu))
            cgroup_counts_check_left_cpu(&lease_first_cgroup(leases[l])->bpf, &leases[l]->bpf, cpu);
    }
}

static void lease_finish_move(struct lease *lease)
{
    struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        free(TAKE(entry->set.successors));
        list_append(&cgrp->entries, &entry->cgroup_link);
        for (size_t g = 0; g < entry->set.n_groups; g++)
            if (TAKE(entry->set.groups[g].bpf_slots))
                bpf_slots_release(&entry->set.groups[g].shared->bpf_slots);
    }
    cgroup_counts_unwatch(&cgrp->bpf, &lease->bpf);
    lease->uses_bpf = false;
    lease_sync_entries(lease);
}

int leases_leave_bpf(struct lease *const *leases, size_t n)
{
    struct pmu *pmu = leases[0]->backend->pmu;
    struct cpuset cpus = {0};
    int error = 0;

    for (size_t l = 0; !error && l < n; l++) {
        error = lease_make_successors(leases[l]);
        if (leases[l]->state == LEASE_ACTIVE)
            cpuset_unite(&cpus, leases[l]->cpus);
    }
    /* Events that shared a counter under BPF each need their own now. */
    for (size_t p = 0; !error && !cpuset_is_empty(&cpus) && p < leases[0]->pools->n; p++)
        if (leases[0]->pools->list[p]->kind == POOL_CORE)
            error = pool_preempt_early(leases[0]->pools->list[p]);
    for (size_t l = 0; error && l < n; l++)
        lease_drop_successors(leases[l]);
    if (error)
        return error;
    cpuset_each(cpu, &cpus) {
        pmu->ops->run_on_cpu(pmu, cpu);
        leases_change_cpu(leases, n, cpu);
    }
    pmu->ops->run_on_cpu(pmu, -1);
    for (size_t l = 0; l < n; l++)
        lease_finish_move(leases[l]);
    return 0;
}

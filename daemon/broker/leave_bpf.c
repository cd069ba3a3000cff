/* SPDX-License-Identifier: MIT */
#include "daemon/broker/leave_bpf.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/counter/perf_group.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/entry.h"

/* A disabled event takes no counter, and enabling an open event cannot fail. */
static int eventset_cpu_open_disabled(const struct pool_entry *entry,
                                      const struct eventset_cpu *on_cpu)
{
    if (!cpuset_has(&entry->context->backend->online_cpus, on_cpu->cpu))
        return 0;
    eventset_cpu_start_clocks(on_cpu);
    int error = on_cpu->ref_clock ? on_cpu->ref_clock->perf_group->error : 0;
    for (size_t s = 0; !error && s < entry->set.n_groups; s++)
        error = perf_group_open(on_cpu->readers[s].counter->perf_group, NULL, 0);
    return error;
}

static int lease_make_successors(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_entries; s++) {
        struct pool_entry *entry = lease->entries[s];

        entry->set.spec.cgroup = lease_first_cgroup(lease)->cgroup;
        if (!ARRAY_NEW(entry->set.successors, entry->set.n_cpus))
            return -ENOMEM;
        for (size_t p = 0; p < entry->set.n_cpus; p++) {
            entry->set.successors[p] =
                (struct eventset_cpu){.cpu = entry->set.cpus[p].cpu, .has_left_bpf = true};
            int error = eventset_cpu_prepare(&entry->set, &entry->set.successors[p]);

            if (!error)
                error = eventset_cpu_open_disabled(entry, &entry->set.successors[p]);
            if (error)
                return error;
        }
    }
    return 0;
}

static void lease_drop_successors(const struct lease *lease)
{
    for (size_t s = 0; s < lease->n_entries; s++) {
        struct pool_entry *entry = lease->entries[s];

        for (size_t p = 0; entry->set.successors && p < entry->set.n_cpus; p++)
            eventset_cpu_release(&entry->set, &entry->set.successors[p]);
        free(TAKE(entry->set.successors));
        entry->set.spec.cgroup = NULL;
    }
}

static bool pool_pins_group_counter(const struct pool *pool, const struct group_counter *counter)
{
    list_each(entry, &pool->entries, const struct pool_entry, link) {
        const struct eventset_cpu *on_cpu =
            entry->set.demand.mode == DEMAND_PINNED && demand_is_cpu_wide(&entry->set.demand)
                ? eventset_find_cpu(&entry->set, counter->perf_group->spec.cpu)
                : NULL;

        for (size_t s = 0; on_cpu && s < entry->set.n_groups; s++)
            if (on_cpu->readers[s].counter == counter)
                return true;
    }
    return false;
}

/*
 * Releases the entry's shared counters on a CPU. Their remaining readers may be flexible, and must
 * not stay pinned on counters that the cgroup events need.
 */
static void pool_entry_vacate(struct pool_entry *entry, int cpu)
{
    struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);

    if (!on_cpu)
        return;
    for (size_t s = 0; entry->pool && s < entry->set.n_groups; s++) {
        const struct group_counter *counter = on_cpu->readers[s].counter;

        if (counter->perf_group->spec.pinned && !pool_pins_group_counter(entry->pool, counter))
            perf_group_repin(counter->perf_group, false, false);
    }
    eventset_cpu_release(&entry->set, on_cpu);
    *on_cpu = entry->set.successors[on_cpu - entry->set.cpus];
}

/* Starts the entry's pins on a CPU at once. The next plan starts its flexible groups. */
static void pool_entry_move_in(struct pool_entry *entry, int cpu)
{
    struct eventset_cpu *on_cpu = eventset_find_cpu(&entry->set, cpu);
    const bool starts = !entry->pool || (entry->set.demand.mode == DEMAND_PINNED &&
                                         !cpuset_has(&entry->set.allocation.denied, cpu));

    if (!on_cpu || !cpuset_has(&entry->context->backend->online_cpus, cpu))
        return;
    for (size_t s = 0; starts && s < entry->set.n_groups; s++) {
        on_cpu->readers[s].counter->wanted = true;
        perf_group_enable(on_cpu->readers[s].counter->perf_group);
    }
    eventset_cpu_rebase(&entry->set, on_cpu, ++entry->context->counters.epoch);
}

static void leases_change_cpu(struct lease *const *leases, size_t n, int cpu)
{
    for (size_t l = 0; l < n; l++)
        if (leases[l]->state == LEASE_ACTIVE)
            cgroup_counts_leave_cpu(&lease_first_cgroup(leases[l])->bpf, &leases[l]->bpf, cpu);
    for (size_t l = 0; l < n; l++)
        for (size_t s = 0; s < leases[l]->n_entries; s++)
            pool_entry_vacate(leases[l]->entries[s], cpu);
    for (size_t l = 0; l < n; l++) {
        for (size_t s = 0; s < leases[l]->n_entries; s++)
            pool_entry_move_in(leases[l]->entries[s], cpu);
        if (leases[l]->state == LEASE_ACTIVE && cpuset_has(&leases[l]->cpus, cpu))
            cgroup_counts_check_left_cpu(&lease_first_cgroup(leases[l])->bpf, &leases[l]->bpf, cpu);
    }
}

static void lease_finish_move(struct lease *lease)
{
    struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    for (size_t s = 0; s < lease->n_entries; s++) {
        struct pool_entry *entry = lease->entries[s];

        free(TAKE(entry->set.successors));
        list_append(&cgrp->entries, &entry->cgroup_link);
        for (size_t t = 0; t < entry->set.n_groups; t++)
            if (TAKE(entry->set.groups[t].bpf_slots))
                bpf_slots_release(&entry->set.groups[t].shared->bpf_slots);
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
            cpuset_unite(&cpus, &leases[l]->cpus);
    }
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

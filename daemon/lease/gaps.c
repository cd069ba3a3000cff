/* SPDX-License-Identifier: MIT */
#include "daemon/lease/gaps.h"

#include "daemon/lease/target.h"

/* Reports a gap unless every task that descends from the target has had the events. */
static uint32_t lease_task_gaps(const struct lease *lease)
{
    struct tasks *tasks = lease->backend->tasks;

    return lease->target ? tasks->ops->take_gaps(tasks, lease->target) : 0;
}

/* Reports a gap if a lease that names no CPUs lacked events on a CPU while that CPU was online. */
static uint32_t lease_cpu_gaps(const struct lease *lease)
{
    /* Events that are bound to no CPU follow their task everywhere. */
    if (lease->target && !lease->by_cpu)
        return 0;

    struct cpuset cpus = lease_missing_among(lease, lease->backend->pmu->possible_cpus);

    if (cpuset_is_empty(&cpus))
        return 0;
    /* Ask directly, because the kernel announces a CPU only after tasks have begun to run there. */
    lease->backend->pmu->ops->online_cpus(lease->backend->pmu, &cpus);
    lease->backend->pmu->ops->take_onlined_cpus(lease->backend->pmu, &lease->backend->onlined_cpus);
    if (!cpuset_equal(&cpus, &lease->backend->online_cpus) ||
        !cpuset_is_empty(&lease->backend->onlined_cpus))
        lease->context->cpus_are_stale = lease->context->changed = true;
    cpuset_unite(&cpus, &lease->backend->onlined_cpus);
    cpus = lease_missing_among(lease, cpus);
    return cpuset_is_empty(&cpus) ? 0 : PMUC_GAP_CPU_ONLINE;
}

/* Reports a gap unless the BPF counter has seen every context switch on the lease's CPUs. */
static uint32_t lease_switch_gaps(struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->backend->bpf_counter;
    const uint64_t before = lease->unseen_switches;

    if (lease->uses_bpf)
        lease->unseen_switches = bpf_counter->ops->unseen_switches(bpf_counter, lease->cpus);
    return lease->unseen_switches != before ? PMUC_GAP_SWITCH : 0;
}

void lease_update_gaps(struct lease *lease)
{
    const uint32_t reasons = lease->lasting_gaps | lease_task_gaps(lease) | lease_cpu_gaps(lease) |
                             lease_switch_gaps(lease);

    if (reasons)
        lease_note_change(lease);
    gaps_add(&lease->gaps, lease->counting, reasons);
}

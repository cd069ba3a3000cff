/* SPDX-License-Identifier: MIT */
#include "daemon/lease/gaps.h"

#include "daemon/lease/broker.h"
#include "daemon/lease/hotplug.h"
#include "daemon/lease/lease.h"
#include "daemon/pmu/bpf_counter.h"

void gaps_add(struct gaps *gaps, const struct lease *lease, uint32_t reasons)
{
    if (!reasons || !lease->counting)
        return;
    gaps->count++;
    gaps->reasons |= reasons;
}

/* Every task that descends from the target must have had the events. */
static uint32_t lease_doubt_tasks(const struct lease *lease)
{
    struct tasks *tasks = lease->broker->tasks;

    return lease->target ? tasks->ops->take_gaps(tasks, lease->target) : 0;
}

/* A lease that names no CPUs must have had events on each CPU for as long as that was online. */
static uint32_t lease_doubt_cpus(const struct lease *lease)
{
    return lease_lacks_cpus(lease) ? PMUC_GAP_CPU_ONLINE : 0;
}

/* The meter must have known at every moment which task had each CPU. */
static uint32_t lease_doubt_switches(struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->broker->bpf_counter;
    const uint64_t before = lease->unseen_switches;

    if (lease->uses_bpf)
        lease->unseen_switches = bpf_counter->ops->unseen_switches(bpf_counter, &lease->cpus);
    return lease->unseen_switches != before ? PMUC_GAP_SWITCH : 0;
}

void lease_audit(struct lease *lease)
{
    gaps_add(&lease->gaps, lease,
             lease_doubt_tasks(lease) | lease_doubt_cpus(lease) | lease_doubt_switches(lease));
}

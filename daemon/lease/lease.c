/* SPDX-License-Identifier: MIT */
#include "daemon/lease/lease.h"

#include <sys/param.h>

#include "daemon/lease/sample_format.h"

enum {
    QUEUE_DEFAULT = 8 << 20,
    QUEUE_DEFAULT_MAX = 256 << 20,
    QUEUE_STACKS = 2048, /* for each CPU: half a second at 4 kHz */
};

bool lease_sees_own_tasks_only(const struct lease *lease)
{
    return lease->request.scope == PMUC_CGROUP && lease->request.mode != PMUC_HOLD &&
           (lease_asks_for_own_tasks(lease) ||
            !(lease->owner.rights & (RIGHT_ANY_TASK | RIGHT_ANY_CGROUP | RIGHT_SYSTEM)));
}

bool lease_reads_own_tasks_only(const struct lease *lease)
{
    return (~lease->owner.rights & RIGHTS_READ_ANY_TASK) &&
           (sample_formats_union(&lease->request, &lease->events).fields &
            (PMUC_SAMPLE_USER_STACK | PMUC_SAMPLE_RAW));
}

bool lease_uses_debug_registers(const struct lease *lease)
{
    for (size_t e = 0; e < lease->events.n_events; e++)
        if (lease->events.events[e].parts[0].encoding.type == PERF_TYPE_BREAKPOINT)
            return true;
    return strncmp(lease->request.hold_pmu, "breakpoint", strlen("breakpoint")) == 0;
}

int lease_set_cpus(struct lease *lease, const struct cpuset *cpus)
{
    const int error = stored_cpus_set(&lease->cpus, cpus, lease->backend->pmu);

    lease->bpf.cpus = lease->cpus;
    return error;
}

size_t lease_rows_per_event(const struct lease *lease)
{
    return lease->request.flags & PMUC_PER_CPU ? cpuset_count(lease->cpus) : 1;
}

size_t lease_queue_size(const struct lease *lease)
{
    const size_t stacks =
        (size_t)sample_formats_union(&lease->request, &lease->events).stack_size * QUEUE_STACKS;
    const size_t wanted = MAX(stacks, 2 * lease->request.ring_size) * cpuset_count(lease->cpus);

    return lease->request.buffer_size ? lease->request.buffer_size
                                      : MAX(QUEUE_DEFAULT, MIN(wanted, QUEUE_DEFAULT_MAX));
}

void lease_sync_entries(struct lease *lease)
{
    lease_note_change(lease);
    lease->bpf.counting = lease->counting;
    for (size_t e = 0; e < lease->n_entries; e++) {
        struct pool_entry *entry = lease->entries[e];

        entry->is_active = lease->state == LEASE_ACTIVE;
        entry->is_healthy = lease->health == PMUC_RESUMED;
        entry->bpf = lease->uses_bpf ? &lease->bpf : NULL;
        entry->set.uses_bpf = lease->uses_bpf;
        entry->set.counting = lease->counting;
        entry->set.demand.user_weight = lease->owner.weight;
    }
}

struct event_policy lease_event_policy(const struct lease *lease)
{
    return (struct event_policy){
        &lease->owner, &lease->request, lease->context->settings->kernel_breakpoints,
        lease->context->settings->no_tracepoints, lease->backend->counts_kernel};
}

int lease_check_policy(const struct lease *lease, struct errmsg *errmsg)
{
    const struct event_policy policy = lease_event_policy(lease);
    int error = policy_check_events(&policy, &lease->events, errmsg);

    for (size_t e = 0; !error && lease->request.mode == PMUC_HOLD && e < lease->n_entries; e++)
        if (lease->entries[e]->pool && lease->entries[e]->pool->kind == POOL_UNCORE)
            error = policy_require(&lease->owner, RIGHT_UNCORE, "hold uncore counters", "", errmsg);
    return error;
}

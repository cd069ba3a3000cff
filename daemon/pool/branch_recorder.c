/* SPDX-License-Identifier: MIT */
#include "daemon/pool/branch_recorder.h"

#include "daemon/base/cleanup.h"
#include "daemon/base/open_error.h"
#include "daemon/counter/perf_group.h"
#include "daemon/counter/perf_group_switch.h"
#include "daemon/pool/probe.h"
#include "proto/request.h"

bool pool_has_recorder(struct pool *pool)
{
    struct trial trial = {{pool->constraints.probe_event}, 1};
    int refusal = 0;

    if (pool->kind != POOL_CORE || !pool->measured || pool->recorder_is_known)
        return pool->has_recorder;
    trial.events->role = ROLE_SAMPLED;
    trial.events->branches = PMUC_BRANCH_ANY | PMUC_BRANCH_USER;
    pool->has_recorder = constraints_validate(&pool->constraints, &trial, &refusal) == 1;
    pool->recorder_is_known = pool->has_recorder || errno_is_unsupported(refusal);
    return pool->has_recorder;
}

void errmsg_append_filter(struct errmsg *errmsg, uint16_t filter)
{
    const char *separator = "";

    for (size_t f = 0; f < COUNT_OF(branch_filter_names); f++) {
        if (filter & branch_filter_names[f].bit) {
            errmsg_append(errmsg, "%s%s", separator, branch_filter_names[f].name);
            separator = ",";
        }
    }
}

/* Returns the counter's branch-recording event if it is about to resume, or else NULL. */
static const struct encoding *group_counter_resuming_event(const struct group_counter *counter)
{
    if (!counter->wanted || counter->on || !counter->perf_group->is_open ||
        counter->perf_group->spec.on_exec)
        return NULL;
    for (size_t e = 0; e < counter->n_events; e++)
        if (counter->events[e].encoding.branches)
            return &counter->events[e].encoding;
    return NULL;
}

/*
 * On x86 the kernel clears the LBR at a task switch only while it has a user, and for a new user
 * only if that event has never run. An event that is enabled again under a running task would
 * therefore see the branches of the previous user. A reset event prevents that. It is a new event
 * with the same filter and scope, which is open while the real event is enabled. Reopening the real
 * event would also work, but would lose its children and restart its sample period.
 */
static struct group_counter *lbr_reset_event_open(const struct pool_entry *entry,
                                                  const struct group_counter *counter, int cpu)
{
    struct group_counter *reset_event = group_counter_new(group_counter_resuming_event(counter), 1);
    struct perf_group_spec spec = counter->perf_group->spec;

    spec.cpu = cpu;
    spec.sampler = NULL;
    spec.descriptors = entry->context->counters.descriptors;
    if (reset_event && perf_group_form(&spec, &reset_event, 1) == 0) {
        reset_event->wanted = true;
        perf_group_enable(reset_event->perf_group);
        if (reset_event->perf_group->is_open)
            return reset_event;
    }
    group_counter_free(reset_event);
    return NULL;
}

/* One reset event on `cpu` serves the eventset's CPUs from index `first` up to `end`. */
static void event_group_resume(struct pool_entry *entry, size_t group, size_t first, size_t end,
                               int cpu)
{
    struct group_counter *reset_event = NULL;

    for (size_t c = first; c < end; c++) {
        struct group_counter *counter = entry->set.cpus[c].readers[group].counter;

        if (!group_counter_resuming_event(counter))
            continue;
        /*
         * A second pin on the CPU could displace a task's pin, so a pin is reopened instead. That
         * happens only after a preemption.
         */
        if (counter->perf_group->spec.pinned && !entry->set.demand.on_task) {
            perf_group_close(counter->perf_group);
            continue;
        }
        if (!reset_event)
            reset_event = lbr_reset_event_open(entry, counter, cpu);
        if (reset_event) {
            perf_group_enable(counter->perf_group);
        } else {
            counter->wanted = false;
            entry->lbr_reset_failed = true;
        }
    }
    /* The reset event may have displaced a task's event, so the kernel is made to reschedule. */
    const bool may_have_displaced = reset_event && !entry->set.demand.on_task;
    group_counter_free(reset_event);
    if (may_have_displaced)
        pool_force_resched(entry->pool, cpu);
}

void pool_entry_reset_lbr_and_enable(struct pool_entry *entry)
{
    struct cpuset elsewhere = entry->pool->input.cpus;

    cpuset_intersect(&elsewhere, &entry->context->backend->online_cpus);
    cpuset_subtract(&elsewhere, entry->set.spec.cpus);
    const bool is_anywhere = entry->set.demand.on_task && cpuset_is_empty(&elsewhere);

    entry->lbr_reset_failed = false;
    for (size_t g = 0; g < entry->set.n_groups; g++) {
        if (is_anywhere)
            event_group_resume(entry, g, 0, entry->set.n_cpus, -1);
        for (size_t c = 0; !is_anywhere && c < entry->set.n_cpus; c++)
            event_group_resume(entry, g, c, c + 1, entry->set.cpus[c].cpu);
    }
}

/* SPDX-License-Identifier: MIT */
#include "daemon/counter/eventset_open.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/counter/perf_group.h"
#include "daemon/counter/perf_group_switch.h"

struct perf_group_spec eventset_group_spec(const struct eventset *set, int cpu)
{
    const struct eventset_spec *spec = &set->spec;

    return (struct perf_group_spec){
        .backend = spec->context->backend,
        /* A shared group may outlive the lease that opened it, so all users pay for it. */
        .descriptors = eventset_can_share(set) ? spec->descriptors->parent : spec->descriptors,
        .owner = eventset_can_share(set) ? NULL : spec->saved,
        .target = spec->target,
        .sampler = spec->sampler,
        .cgroup = spec->cgroup,
        .cpu = cpu,
        /*
         * An event that needs no counter is pinned on a CPU, to keep it out of the kernel's
         * rotation.
         */
        .pinned = eventset_has_pool(set) ? set->demand.mode == DEMAND_PINNED && !spec->by_open
                                         : !set->demand.on_task,
        .on_exec = set->awaits_exec,
        .by_open = spec->by_open,
    };
}

/*
 * A clock is a dummy event that measures time, and needs no counter. On a core PMU it leads a
 * hardware sibling that is never enabled. Before Linux 6.2, that sibling puts the clock in the same
 * perf context as the events that it times.
 */
static struct group_counter *eventset_new_clock(const struct eventset *set, int cpu, bool pinned)
{
    const struct encoding events[] = {encoding_dummy, *set->spec.probe_event};
    struct group_counter *clock = group_counter_new(events, set->spec.is_core ? 2 : 1);
    struct perf_group_spec spec = eventset_group_spec(set, cpu);

    spec.owner = set->spec.saved;
    spec.pinned = pinned;
    spec.by_open = false;
    spec.is_clock = true;
    if (clock && perf_group_form(&spec, &clock, 1) == 0) {
        clock->wanted = true;
        return clock;
    }
    group_counter_free(clock);
    return NULL;
}

int eventset_cpu_add_hotplug_clock(struct eventset *set, struct eventset_cpu *on_cpu)
{
    struct counter_context *context = set->spec.context;
    const struct perf_group_spec spec = {
        .backend = context->backend,
        .descriptors = context->descriptors,
        .cpu = on_cpu->cpu,
        .pinned = true,
    };

    if (!set->hotplug_clock)
        set->hotplug_clock = shared_groups_take(&context->shared_groups, &encoding_dummy, 1);
    if (set->hotplug_clock)
        on_cpu->hotplug_clock =
            shared_groups_take_counter(&context->shared_groups, set->hotplug_clock, on_cpu->cpu);
    if (!on_cpu->hotplug_clock || (!on_cpu->hotplug_clock->perf_group &&
                                   perf_group_form(&spec, &on_cpu->hotplug_clock, 1) < 0))
        return -ENOMEM;
    on_cpu->hotplug_clock->wanted = true;
    on_cpu->hotplug_losses = on_cpu->hotplug_clock->losses;
    return 0;
}

int eventset_cpu_prepare(struct eventset *set, struct eventset_cpu *on_cpu)
{
    const struct perf_group_spec spec = eventset_group_spec(set, on_cpu->cpu);

    on_cpu->in_cgroup = set->spec.cgroup;
    on_cpu->is_own = !eventset_can_share(set);
    if (!ARRAY_NEW(on_cpu->readers, set->n_groups))
        return -ENOMEM;
    for (size_t g = 0; g < set->n_groups; g++) {
        const struct event_group *group = &set->groups[g];
        struct group_reader *reader = &on_cpu->readers[g];

        reader->counter = on_cpu->is_own
                              ? group_counter_new(group->encodings, group->n_events)
                              : shared_groups_take_counter(&set->spec.context->shared_groups,
                                                           group->shared, on_cpu->cpu);
        if (!reader->counter)
            return -ENOMEM;
        for (size_t e = 0; on_cpu->is_own && e < group->n_events; e++)
            reader->counter->events[e].tag = (uint32_t)group->events[e];
        if (group->bpf_slots && !on_cpu->in_cgroup)
            group_counter_watch(reader->counter, group->bpf_slots);
        if (!ARRAY_NEW(reader->events, group->n_events) ||
            (group->shared && !reader->counter->perf_group &&
             perf_group_form(&spec, &reader->counter, 1) < 0))
            return -ENOMEM;
    }
    if (!on_cpu->in_cgroup)
        return 0;
    on_cpu->ref_clock = eventset_has_pool(set) ? eventset_new_clock(set, on_cpu->cpu, true) : NULL;
    return eventset_has_pool(set) && !on_cpu->ref_clock
               ? -ENOMEM
               : eventset_cpu_add_hotplug_clock(set, on_cpu);
}

void eventset_note_vacancy(const struct eventset *set, const struct group_counter *counter)
{
    if (!set->spec.is_core || set->demand.on_task || !counter->on)
        return;
    bool matters = counter->perf_group->spec.pinned;
    for (size_t g = 0; !matters && g < set->demand.n_groups; g++)
        matters = load_is_constrained(&set->demand.groups[g].load);
    if (matters)
        cpuset_add(set->spec.vacated_cpus, counter->perf_group->spec.cpu);
}

void eventset_cpu_release(struct eventset *set, struct eventset_cpu *on_cpu)
{
    struct shared_groups *shared_groups = &set->spec.context->shared_groups;

    for (size_t g = 0; on_cpu->readers && g < set->n_groups; g++) {
        struct group_counter *counter = on_cpu->readers[g].counter;

        if (counter && counter->references <= 1)
            eventset_note_vacancy(set, counter);
        if (counter && set->groups[g].bpf_slots && !on_cpu->in_cgroup)
            group_counter_unwatch(counter);
        if (on_cpu->is_own)
            group_counter_free(counter);
        else
            shared_groups_release_counter(shared_groups, counter);
        free(on_cpu->readers[g].events);
    }
    free(on_cpu->readers);
    group_counter_free(on_cpu->ref_clock);
    group_counter_free(on_cpu->shifter);
    shared_groups_release_counter(shared_groups, on_cpu->hotplug_clock);
    *on_cpu = (struct eventset_cpu){.cpu = on_cpu->cpu};
}

int eventset_prepare(struct eventset *set)
{
    const bool anywhere = set->demand.on_task && !set->spec.by_cpu;
    struct cpuset cpus = *set->spec.cpus;

    if (!set->n_groups || set->demand.mode == DEMAND_HOLD)
        return 0;
    set->awaits_exec = set->demand.on_task && set->spec.on_exec;
    if (!ARRAY_NEW(set->cpus, anywhere ? 1 : cpuset_count(&cpus)))
        return -ENOMEM;
    for (int cpu = anywhere ? -1 : cpuset_next(&cpus, -1); anywhere ? !set->n_cpus : cpu >= 0;
         cpu = cpuset_next(&cpus, cpu)) {
        struct eventset_cpu *on_cpu = &set->cpus[set->n_cpus++];

        on_cpu->cpu = cpu;
        if (eventset_cpu_prepare(set, on_cpu) < 0)
            return -ENOMEM;
    }
    set->is_open = !set->demand.on_task;
    set->opened_at = pmu_now(set->spec.context->backend->pmu);
    return 0;
}

void eventset_close(struct eventset *set)
{
    for (size_t c = 0; c < set->n_cpus; c++)
        eventset_cpu_release(set, &set->cpus[c]);
    group_counter_free(TAKE(set->backup_clock));
    free(TAKE(set->cpus));
    set->n_cpus = 0;
    set->is_open = set->demand.needs_slices = false;
    for (size_t g = 0; g < set->demand.n_groups; g++)
        set->demand.groups[g].pack = set->demand.groups[g].load;
}

struct eventset_cpu *eventset_add_cpu(struct eventset *set, int cpu)
{
    struct eventset_cpu added = {.cpu = cpu, .is_new = true};
    size_t at = set->n_cpus;
    struct eventset_cpu *cpus = reallocarray(set->cpus, at + 1, sizeof *cpus);

    set->cpus = cpus ? cpus : set->cpus;
    if (!cpus || eventset_cpu_prepare(set, &added) < 0) {
        eventset_cpu_release(set, &added);
        return NULL;
    }
    for (set->n_cpus++; at > 0 && cpus[at - 1].cpu > cpu; at--)
        cpus[at] = cpus[at - 1];
    cpus[at] = added;
    return &cpus[at];
}

int eventset_cpu_form_groups(const struct eventset *set, const struct eventset_cpu *on_cpu,
                             const size_t *pack_of)
{
    const struct perf_group_spec spec = eventset_group_spec(set, on_cpu->cpu);
    struct group_counter *counters[PMU_GROUP_MAX];

    for (size_t g = 0, n = 0; g < set->n_groups; g++) {
        counters[n++] = on_cpu->readers[g].counter;
        if (g + 1 < set->n_groups && pack_of[g + 1] == pack_of[g])
            continue;
        const struct perf_group *old = counters[0]->perf_group;
        if ((n > 1 || !old || old->n_counters > 1) && perf_group_form(&spec, counters, n) < 0)
            return -ENOMEM;
        n = 0;
    }
    return 0;
}

int eventset_form_pack(const struct eventset *set, int cpu, struct group_counter *const *counters,
                       size_t n, const struct encoding *pad, unsigned n_pads)
{
    const struct perf_group *old = counters[0]->perf_group;
    struct perf_group_spec spec = eventset_group_spec(set, cpu);
    bool is_formed =
        old->n_counters == n && old->spec.n_pads == n_pads && (!n_pads || old->spec.pad == pad);

    for (size_t c = 1; c < n; c++)
        is_formed &= counters[c]->perf_group == old;
    spec.pad = pad;
    spec.n_pads = n_pads;
    return is_formed ? 0 : perf_group_form(&spec, counters, n);
}

/*
 * A flexible event that stays enabled detects a failed reference clock just as the backup clock
 * does. The backup clock is then off, because in the kernel's rotation it would take time from that
 * event.
 */
bool eventset_needs_backup_clock(const struct eventset *set)
{
    if (set->demand.mode == DEMAND_PINNED ||
        (set->allocation.contended && !set->allocation.rotates))
        return true;
    for (size_t g = 0; g < set->n_groups; g++)
        if (set->cpus[0].readers[g].counter->wanted && !set->groups[g].is_placeholder)
            return false;
    return true;
}

/*
 * A flexible clock cannot fail, but the kernel rotates it with the other groups, so it may not run.
 * The reference clock is therefore pinned in two cases: if the kernel may rotate, and if only the
 * clock's running time shows how long the target was on these CPUs. A pinned clock fails when an
 * older pin of the task does, and in a child that failure looks like idle time. The flexible backup
 * clock detects it.
 */
int eventset_add_clocks(struct eventset *set)
{
    const bool pinned =
        set->spec.is_core && (set->spec.by_cpu || set->spec.is_hybrid || set->allocation.contended);

    for (size_t c = 0; c < set->n_cpus; c++) {
        struct eventset_cpu *on_cpu = &set->cpus[c];

        on_cpu->ref_clock = eventset_new_clock(set, on_cpu->cpu, pinned);
        if (!on_cpu->ref_clock)
            return -ENOMEM;
    }
    set->demand.needs_slices = !pinned && set->spec.is_core;
    if (!pinned)
        return 0;
    set->backup_clock = eventset_new_clock(set, -1, false);
    if (!set->backup_clock)
        return -ENOMEM;
    set->backup_clock->wanted = eventset_needs_backup_clock(set);
    return 0;
}

int eventset_open_events(struct eventset *set, pid_t task)
{
    eventset_each_counter(counter, set) {
        struct perf_group *group = counter->perf_group;

        /* A group that found no debug register on an earlier thread waits for the next switch. */
        if (counter != group->counters[0] || (group->spec.by_open && !group->is_open &&
                                              (!counter->wanted || group->error == -ENOSPC)))
            continue;
        const int error = perf_group_open(group, &task, 1);

        /* A debugger may hold some registers, and a flexible lease then uses the rest. */
        if (error && (error != -ENOSPC || set->demand.mode == DEMAND_PINNED))
            return error;
    }
    return 0;
}

int eventset_open_clocks(struct eventset *set, pid_t task)
{
    int error = 0;

    for (size_t c = 0; !error && c < set->n_cpus; c++)
        if (set->cpus[c].ref_clock)
            error = perf_group_open(set->cpus[c].ref_clock->perf_group, &task, 1);
    return error || !set->backup_clock ? error
                                       : perf_group_open(set->backup_clock->perf_group, &task, 1);
}

void eventset_close_on(const struct eventset *set, pid_t task)
{
    for (size_t c = 0; c < set->n_cpus; c++) {
        for (size_t g = 0; g < set->n_groups; g++)
            perf_group_close_on(set->cpus[c].readers[g].counter->perf_group, task);
        if (set->cpus[c].ref_clock)
            perf_group_close_on(set->cpus[c].ref_clock->perf_group, task);
    }
    if (set->backup_clock)
        perf_group_close_on(set->backup_clock->perf_group, task);
}

static size_t group_counter_descriptors(const struct group_counter *counter,
                                        const struct budget *budget)
{
    const struct perf_group *group = counter ? counter->perf_group : NULL;

    return group && group->counters[0] == counter && group->spec.descriptors == budget &&
                   !group->spec.by_open
               ? group->n_fds * group->width
               : 0;
}

size_t eventset_lasting_descriptors(const struct eventset *set)
{
    const struct budget *budget = set->spec.descriptors;
    size_t n = group_counter_descriptors(set->backup_clock, budget);

    eventset_each_counter(counter, set)
        n += group_counter_descriptors(counter, budget);
    for (size_t c = 0; c < set->n_cpus; c++)
        n += group_counter_descriptors(set->cpus[c].ref_clock, budget) +
             group_counter_descriptors(set->cpus[c].shifter, budget);
    return n;
}

int eventset_cpu_open_shifter(const struct eventset *set, struct eventset_cpu *on_cpu)
{
    if (!on_cpu->shifter)
        on_cpu->shifter = eventset_new_clock(set, on_cpu->cpu, false);
    if (!on_cpu->shifter)
        return -ENOMEM;
    on_cpu->shifter->wanted = false;

    struct perf_group *group = on_cpu->shifter->perf_group;
    return group->is_open ? 0 : perf_group_open(group, NULL, 0);
}

void eventset_cpu_start_clocks(const struct eventset_cpu *on_cpu)
{
    if (!on_cpu->in_cgroup)
        return;
    perf_group_enable(on_cpu->hotplug_clock->perf_group);
    if (on_cpu->ref_clock)
        perf_group_enable(on_cpu->ref_clock->perf_group);
}

void eventset_check_exec(struct eventset *set)
{
    if (!set->awaits_exec || !set->is_open || !eventset_has_pool(set))
        return;
    struct group_counter *clock = set->cpus[0].ref_clock;
    perf_group_read(clock->perf_group, 0);
    if (!clock->enabled)
        return;
    set->awaits_exec = false;
    for (size_t c = 0; c < set->n_cpus; c++) {
        set->cpus[c].ref_clock->perf_group->spec.on_exec = false;
        for (size_t g = 0; g < set->n_groups; g++)
            if (set->cpus[c].readers[g].counter->perf_group->spec.on_exec)
                perf_group_note_exec(set->cpus[c].readers[g].counter->perf_group);
    }
    if (set->backup_clock)
        perf_group_note_exec(set->backup_clock->perf_group);
}

void eventset_cpu_close_offline(const struct eventset *set, struct eventset_cpu *on_cpu)
{
    for (size_t g = 0; g < set->n_groups; g++)
        perf_group_close_offline(on_cpu->readers[g].counter->perf_group);
    if (on_cpu->ref_clock)
        perf_group_close_offline(on_cpu->ref_clock->perf_group);
    if (on_cpu->shifter)
        perf_group_close(on_cpu->shifter->perf_group);
    if (on_cpu->hotplug_clock)
        on_cpu->hotplug_losses = on_cpu->hotplug_clock->losses;
}

void eventset_drop_offline(struct eventset *set)
{
    for (size_t c = 0; c < set->n_cpus; c++) {
        struct eventset_cpu *on_cpu = &set->cpus[c];

        if (cpuset_has(&set->spec.context->backend->online_cpus, on_cpu->cpu))
            continue;
        if (on_cpu->hotplug_clock)
            perf_group_close_offline(on_cpu->hotplug_clock->perf_group);
        eventset_cpu_close_offline(set, on_cpu);
        on_cpu->offline = on_cpu->losing = true;
    }
}

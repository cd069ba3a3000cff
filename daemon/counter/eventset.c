/* SPDX-License-Identifier: MIT */
#include "daemon/counter/eventset.h"

#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"

#define JITTER_MAX (50 * MILLISECOND)

struct event_group *eventset_add_group(struct eventset *set)
{
    if (!ARRAY_GROW(set->groups, set->n_groups) ||
        !ARRAY_GROW(set->demand.groups, set->demand.n_groups))
        return NULL;
    set->demand.groups[set->demand.n_groups++] = (struct group_demand){0};
    set->groups[set->n_groups] = (struct event_group){0};
    return &set->groups[set->n_groups++];
}

int eventset_add_event(struct eventset *set, size_t group, const struct encoding *encoding,
                       size_t event, const struct load *load)
{
    struct event_group *to = &set->groups[group];

    if (!ARRAY_GROW(to->encodings, to->n_events) || !ARRAY_GROW(to->events, to->n_events))
        return -ENOMEM;
    to->on_counter |= (uint64_t)(load_size(load) > 0) << to->n_events;
    to->encodings[to->n_events] = *encoding;
    to->events[to->n_events++] = event;
    load_add(&set->demand.groups[group].load, load);
    return 0;
}

int eventset_merge_groups(struct eventset *set, size_t to, size_t from)
{
    struct event_group *source = &set->groups[from];
    struct group_demand *groups = set->demand.groups;
    const size_t offset = set->groups[to].n_events;

    for (size_t e = 0; e < source->n_events; e++)
        if (eventset_add_event(set, to, &source->encodings[e], source->events[e],
                               &(struct load){0}) < 0)
            return -ENOMEM;
    set->groups[to].on_counter |= source->on_counter << offset;
    set->groups[to].metrics |= source->metrics << offset;
    load_add(&groups[to].load, &groups[from].load);
    free(source->encodings);
    free(source->events);
    set->demand.n_groups = --set->n_groups;
    memmove(source, source + 1, (set->n_groups - from) * sizeof *source);
    memmove(&groups[from], &groups[from + 1], (set->n_groups - from) * sizeof *groups);
    return 0;
}

static uint64_t bits_swap_with_first(uint64_t bits, size_t other)
{
    const uint64_t differ = (bits ^ bits >> other) & 1;

    return bits ^ (differ | differ << other);
}

void event_group_move_to_front(struct event_group *group, size_t event)
{
    const struct encoding encoding = group->encodings[event];
    const size_t listed = group->events[event];

    group->encodings[event] = group->encodings[0];
    group->events[event] = group->events[0];
    group->encodings[0] = encoding;
    group->events[0] = listed;
    group->on_counter = bits_swap_with_first(group->on_counter, event);
    group->metrics = bits_swap_with_first(group->metrics, event);
}

bool eventset_can_share(const struct eventset *set)
{
    return !set->demand.on_task && !set->spec.cgroup && set->demand.mode != DEMAND_HOLD &&
           !set->spec.samples;
}

int eventset_finish(struct eventset *set)
{
    if (!ARRAY_NEW(set->allocation.groups, set->demand.n_groups))
        return -ENOMEM;
    for (size_t g = 0; g < set->n_groups; g++) {
        struct event_group *group = &set->groups[g];
        struct group_demand *wanted = &set->demand.groups[g];

        wanted->pack = wanted->load;
        if (set->demand.on_task)
            continue;
        group->shared = shared_groups_take(&set->spec.context->shared_groups, group->encodings,
                                           group->n_events);
        if (!group->shared)
            return -ENOMEM;
        wanted->key = eventset_can_share(set) ? group->shared->key : 0;
    }
    return 0;
}

void eventset_clear(struct eventset *set)
{
    struct shared_groups *shared_groups = &set->spec.context->shared_groups;

    for (size_t g = 0; g < set->n_groups; g++) {
        struct event_group *group = &set->groups[g];

        if (group->bpf_slots)
            bpf_slots_release(&group->shared->bpf_slots);
        shared_groups_release(shared_groups, group->shared);
        free(group->encodings);
        free(group->events);
    }
    shared_groups_release(shared_groups, set->hotplug_clock);
    list_remove(&set->bpf_link);
    free(set->groups);
    free(set->demand.groups);
    free(set->allocation.groups);
    free(set->allocation.denied);
    stored_cpus_free(set->spec.cpus, set->spec.context->backend->pmu);
    stored_cpus_free(set->demand.cpus, set->spec.context->backend->pmu);
}

struct eventset_cpu *eventset_find_cpu(const struct eventset *set, int cpu)
{
    size_t low = 0, high = set->n_cpus;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (set->cpus[middle].cpu < cpu)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set->n_cpus && set->cpus[low].cpu == cpu ? &set->cpus[low] : NULL;
}

unsigned eventset_counters(const struct eventset *set)
{
    unsigned counters = 0;

    for (size_t g = 0; g < set->demand.n_groups; g++)
        if (!demand_has_key(&set->demand, g, set->demand.groups[g].key))
            counters += load_size(&set->demand.groups[g].load);
    return counters;
}

bool slice_times_exceeded_by(const struct slice_times *times, uint64_t time)
{
    return (double)time > MAX(JITTER_MAX, times->slice);
}

uint64_t slice_times_stalled(const struct slice_times *times, struct pmu *pmu)
{
    const uint64_t late =
        times->next_slice_at == NEVER ? 0 : time_since(times->next_slice_at, pmu_now(pmu));

    return times->stalled_time + (slice_times_exceeded_by(times, late) ? late : 0);
}

uint64_t eventset_stalled_time(const struct eventset *set)
{
    return set->spec.times ? slice_times_stalled(set->spec.times, set->spec.context->backend->pmu)
                           : 0;
}

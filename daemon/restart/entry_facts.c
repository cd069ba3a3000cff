/* SPDX-License-Identifier: MIT */
#include "daemon/restart/entry_facts.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/counter/bpf_slots.h"
#include "daemon/counter/eventset_open.h"
#include "daemon/counter/perf_group.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/entries.h"
#include "daemon/pool/entry.h"
#include "daemon/restart/group_facts.h"
#include "daemon/restart/pool_facts.h"

void estimate_facts(struct facts *facts, struct estimate *estimate)
{
    static const struct estimate none;

    /* A false difference only costs bytes. */
    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-exp42-c,cert-flp37-c) */
    if (!facts_if(facts, memcmp(estimate, &none, sizeof none) != 0))
        return;
    FACTS(facts, estimate, total.count, total.running, total.missed, lost, reasons, filled, gap,
          slice.count, slice.running, slice.missed, last.count, last.running, last.missed, cycle,
          samples_with_events, longest_gap, blind, variance, traps);
    FACTS(facts, &estimate->model, n_samples, last.rate, last.running, last.missed, last.gap,
          last_step, peak, counts, squared_counts, rates, squared_rates, squared_steps,
          squared_gaps, noise, n, new_noise, new_burst, settled);
}

static void event_group_load_event(struct facts *facts, const struct lease *lease,
                                   struct pool_entry *entry, bool is_on_counter)
{
    struct encoding encoding = {0};
    struct load load = {0};

    FACT(facts, encoding);

    const size_t listed = facts_value(facts, 0) - 1;
    if (!facts_require(facts, (listed < lease->events.n_events || listed == EVENT_UNLISTED) &&
                                  (entry->pool || !is_on_counter)))
        return;
    if (is_on_counter)
        load = pool_load_of(entry->pool, &encoding);
    load.filter = entry->pool ? (uint16_t)encoding.branches : 0;
    facts_require(facts, eventset_add_event(&entry->set, entry->set.n_groups - 1, &encoding, listed,
                                            &load) == 0);
}

static void event_groups_facts(struct facts *facts, const struct lease *lease,
                               struct pool_entry *entry)
{
    struct eventset *set = &entry->set;
    const size_t n_groups = facts_count(facts, set->n_groups, SIZE_MAX);

    for (size_t g = 0; g < n_groups; g++) {
        struct event_group *group =
            facts_are_loaded(facts) ? eventset_add_group(set) : &set->groups[g];
        if (!facts_require(facts, group))
            return;

        const size_t n = facts_count(facts, group->n_events, PMU_GROUP_MAX);
        const uint64_t on_counter = facts_value(facts, group->on_counter);
        FACTS(facts, group, metrics, is_placeholder, was_starved);
        for (size_t e = 0; facts_require(facts, n) && e < n; e++) {
            if (facts_are_loaded(facts)) {
                event_group_load_event(facts, lease, entry, on_counter >> e & 1);
            } else {
                FACT(facts, group->encodings[e]);
                facts_value(facts, group->events[e] + 1);
            }
        }
    }
    if (n_groups)
        return;
    /* An entry without events holds a number of counters. */
    FACTS_ARRAY(facts, set->demand.groups, set->demand.n_groups, 1);
    if (facts_require(facts, set->demand.n_groups && entry->pool))
        FACTS(facts, &set->demand.groups->load, held, holds_fixed, filter);
}

static void bpf_slots_load(struct facts *facts, struct event_group *group, const uint8_t *slots)
{
    struct bpf_counter *bpf_counter = facts->broker->backend->bpf_counter;
    struct bpf_slots *made = group->shared->bpf_slots;

    if (!made && bpf_counter && (made = malloc(sizeof *made + group->n_events))) {
        *made = (struct bpf_slots){.bpf_counter = bpf_counter, .n_slots = group->n_events};
        for (size_t e = 0; e < group->n_events; e++)
            made->mask |= UINT32_C(1) << (made->slots[e] = slots[e]);
        facts->recovery->bpf_users.slots |= made->mask;
    }
    if (!facts_require(facts, made))
        return;
    made->references++;
    group->bpf_slots = group->shared->bpf_slots = made;
}

static void bpf_slots_facts(struct facts *facts, struct event_group *group)
{
    uint8_t slots[PMU_GROUP_MAX] = {0};

    if (!facts_if(facts, group->bpf_slots))
        return;
    for (size_t e = 0; e < group->n_events; e++) {
        slots[e] = (uint8_t)facts_value(facts, group->bpf_slots ? group->bpf_slots->slots[e] : 0);
        facts_require(facts, slots[e] < BPF_COUNTER_SLOTS);
    }
    if (facts_are_loaded(facts) && facts_require(facts, group->shared))
        bpf_slots_load(facts, group, slots);
}

/* Serves a clock or a shifter, which may be NULL. */
static void clock_facts(struct facts *facts, const struct eventset *set, int cpu,
                        struct group_counter **clock)
{
    struct perf_group_spec spec = eventset_group_spec(set, cpu);

    if (!facts_if(facts, *clock))
        return;
    spec.owner = set->spec.saved;

    const struct perf_group *group =
        perf_group_facts(facts, *clock ? (*clock)->perf_group : NULL, &spec);
    if (facts_require(facts, group && group->n_counters == 1 && eventset_has_pool(set)))
        *clock = group->counters[0];
}

/* A kernel group of the lease's own has the counters of adjacent event groups. */
static void own_counters_facts(struct facts *facts, struct eventset *set,
                               struct eventset_cpu *on_cpu)
{
    const struct perf_group_spec spec = eventset_group_spec(set, on_cpu->cpu);

    for (size_t g = 0; g < set->n_groups;) {
        const struct group_counter *first = on_cpu->readers[g].counter;
        const struct perf_group *group =
            perf_group_facts(facts, first ? first->perf_group : NULL, &spec);

        if (!facts_require(facts, group && g + group->n_counters <= set->n_groups))
            return;
        for (size_t c = 0; c < group->n_counters; c++, g++) {
            on_cpu->readers[g].counter = group->counters[c];
            facts_require(facts, group->counters[c]->n_events == set->groups[g].n_events);
        }
    }
}

/* A shared counter has a record of its own, which must be as recent as its readers' baselines. */
static void shared_counters_facts(struct facts *facts, struct eventset *set,
                                  struct eventset_cpu *on_cpu)
{
    const struct perf_group_spec spec = eventset_group_spec(set, on_cpu->cpu);

    for (size_t g = 0; g < set->n_groups; g++) {
        struct group_reader *reader = &on_cpu->readers[g];

        if (!facts_are_loaded(facts)) {
            perf_group_note_change(reader->counter->perf_group);
            continue;
        }
        reader->counter = shared_groups_take_counter(&set->spec.context->shared_groups,
                                                     set->groups[g].shared, on_cpu->cpu);
        if (!facts_require(facts,
                           reader->counter && (reader->counter->perf_group ||
                                               perf_group_form(&spec, &reader->counter, 1) == 0)))
            return;
        if (set->groups[g].bpf_slots)
            group_counter_watch(reader->counter, set->groups[g].bpf_slots);
    }
}

static void reader_facts(struct facts *facts, struct group_reader *reader)
{
    const struct group_counter *counter = reader->counter;
    bool is_ahead = false;

    FACTS(facts, reader, enabled, running, stops, losses, clock, enabled_at_check, ahead, pending,
          stale, was_wanted, stalls_seen, owed, is_short, idle);
    if (facts_are_loaded(facts) &&
        !facts_require(facts, ARRAY_NEW(reader->events, counter->n_events)))
        return;
    for (size_t e = 0; e < counter->n_events; e++) {
        FACT(facts, reader->events[e].baseline);
        estimate_facts(facts, &reader->events[e].estimate);
        is_ahead |= reader->events[e].baseline > counter->events[e].total;
    }
    /* A shared counter has lost its totals if the crash came while it was changing packs. */
    if (facts_are_loaded(facts) && (is_ahead || reader->running > counter->running)) {
        reader->stale = true;
        reader->running = counter->running;
    }
}

static void eventset_cpu_facts(struct facts *facts, struct eventset *set,
                               struct eventset_cpu *on_cpu)
{
    FACTS(facts, on_cpu, cpu, packed_for, losing, awaits_room, is_new, offline, backup_ahead,
          backup_seen, clock_seen, clock_stops, switched);
    if (facts_are_loaded(facts)) {
        on_cpu->is_own = !eventset_can_share(set);
        on_cpu->in_cgroup = set->spec.cgroup;
        facts_require(facts, ARRAY_NEW(on_cpu->readers, set->n_groups));
        facts_require(facts,
                      cpuset_has(&set->spec.context->backend->pmu->possible_cpus, on_cpu->cpu) ||
                          (on_cpu->cpu == -1 && set->demand.on_task));
        if (on_cpu->in_cgroup && !facts->has_failed)
            facts_require(facts, eventset_cpu_add_hotplug_clock(set, on_cpu) == 0);
    } else if (on_cpu->hotplug_clock) {
        perf_group_note_change(on_cpu->hotplug_clock->perf_group);
    }
    FACT(facts, on_cpu->hotplug_losses);
    if (!facts->has_failed)
        (on_cpu->is_own ? own_counters_facts : shared_counters_facts)(facts, set, on_cpu);
    for (size_t g = 0; g < set->n_groups && !facts->has_failed; g++)
        reader_facts(facts, &on_cpu->readers[g]);
    clock_facts(facts, set, on_cpu->cpu, &on_cpu->ref_clock);
    clock_facts(facts, set, on_cpu->cpu, &on_cpu->shifter);
    facts_require(facts, on_cpu->ref_clock || !set->demand.on_task || !eventset_has_pool(set));
}

/* A task's kernel groups are never formed again, so the arbiter must be told of their packs. */
static void eventset_sum_packs(struct eventset *set)
{
    const struct group_reader *readers = set->cpus->readers;

    for (size_t g = 0; g < set->n_groups; g++)
        for (size_t other = 0; other < set->n_groups; other++)
            if (other != g && readers[other].counter->perf_group == readers[g].counter->perf_group)
                load_add(&set->demand.groups[g].pack, &set->demand.groups[other].load);
}

/* The latest entry to be saved knows when the pool's last slice was due to end. */
static void slice_times_facts(struct facts *facts, struct slice_times *times)
{
    const uint64_t stalled = facts_value(facts, times->stalled_time);
    const uint64_t due = facts_value(facts, times->next_slice_at + 1) - 1;

    times->stalled_time = MAX(times->stalled_time, stalled);
    if (due != NEVER && (times->next_slice_at == NEVER || due > times->next_slice_at))
        times->next_slice_at = due;
}

/* The hold is older than the lease inside it, so it has been loaded already. */
static void enclosing_hold_facts(struct facts *facts, struct pool_entry *entry)
{
    const struct pool_entry *hold = pool_entry_of_demand(entry->set.demand.hold);
    const uint64_t id = facts_value(facts, hold ? hold->set.demand.lease : 0);
    const uint64_t cgroup =
        facts_value(facts, hold && hold->set.spec.cgroup ? hold->set.spec.cgroup->id : 0);
    const struct lease *outer = facts_are_loaded(facts) && id < entry->set.demand.lease
                                    ? broker_find_lease(facts->broker, id)
                                    : NULL;

    for (size_t e = 0; outer && outer->request.mode == PMUC_HOLD && e < outer->n_entries; e++) {
        const struct eventset *set = &outer->entries[e]->set;

        if (outer->entries[e]->pool == entry->pool &&
            (set->spec.cgroup ? set->spec.cgroup->id : 0) == cgroup)
            entry->set.demand.hold = &set->demand;
    }
}

static struct pool_entry *pool_entry_identity_facts(struct facts *facts, struct lease *lease,
                                                    struct pool_entry *entry)
{
    struct pool *pool = pool_reference_facts(facts, entry ? entry->pool : NULL);
    const struct cgroup *cgroup = entry ? entry->set.spec.cgroup : NULL;
    const uint64_t id = facts_value(facts, cgroup ? cgroup->id : 0);

    if (entry)
        return entry;

    struct lease_cgroup *cgrp = id ? lease_find_cgroup(lease, id) : NULL;
    const size_t before = lease->n_entries;
    if (facts_require(facts, !id || (cgrp && cgrp->cgroup)))
        entry = lease_entry_in(lease, cgrp, pool);
    return facts_require(facts, lease->n_entries > before) ? entry : NULL;
}

void pool_entry_facts(struct facts *facts, struct lease *lease, struct pool_entry *entry)
{
    entry = pool_entry_identity_facts(facts, lease, entry);
    if (!entry)
        return;

    struct eventset *set = &entry->set;
    event_groups_facts(facts, lease, entry);
    FACTS(facts, set, spec.cpus, spec.by_cpu, demand.cpus, demand.needs_slices, demand.pressure,
          is_open, awaits_exec, met_pins, was_denied, exceeds_budget, exceeded_budget, rotated,
          share, opened_at);
    FACTS(facts, &set->allocation, denied, is_denied, contended, rotates, meets_pins);
    FACTS(facts, entry, pack_failed, lbr_reset_failed);
    if (entry->pool) {
        enclosing_hold_facts(facts, entry);
        slice_times_facts(facts, &entry->pool->times);
    }
    if (facts->has_failed)
        return;
    if (facts_are_loaded(facts)) {
        set->spec.sampler = lease->sampler;
        set->demand.state = DEMAND_GRANTED;
        set->is_restored = true;
        if (!facts_require(facts, pool_entry_enter(entry) == 0))
            return;
    }
    if (facts_if(facts, !list_is_empty(&set->bpf_link)) && facts_are_loaded(facts))
        list_append(&lease->bpf.eventsets, &set->bpf_link);
    for (size_t g = 0; g < set->demand.n_groups; g++)
        FACT(facts, set->allocation.groups[g].share);
    for (size_t g = 0; g < set->n_groups; g++) {
        bpf_slots_facts(facts, &set->groups[g]);
        facts_require(facts, !set->groups[g].bpf_slots == !lease->uses_bpf);
    }
    FACTS_ARRAY(facts, set->cpus, set->n_cpus,
                set->n_groups && set->demand.mode != DEMAND_HOLD ? CPUSET_MAX : 0);
    facts_require(facts, set->n_cpus || !set->is_open || !set->demand.on_task);
    for (size_t c = 0; c < set->n_cpus && !facts->has_failed; c++)
        eventset_cpu_facts(facts, set, &set->cpus[c]);
    clock_facts(facts, set, -1, &set->backup_clock);
    if (facts_are_loaded(facts) && !facts->has_failed && set->demand.on_task && set->n_cpus)
        eventset_sum_packs(set);
}

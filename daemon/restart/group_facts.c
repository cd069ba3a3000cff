/* SPDX-License-Identifier: MIT */
#include "daemon/restart/group_facts.h"

#include "daemon/base/array.h"
#include "daemon/counter/perf_group.h"

/* Stands for a pack's pads until the first plan forms the pack again. */
static const struct encoding any_pad = {.type = PERF_TYPE_RAW};

static struct group_counter *shared_counter_new(struct facts *facts,
                                                const struct encoding *encodings, size_t n, int cpu)
{
    struct shared_groups *all = &facts->broker->context.counters.shared_groups;
    struct recovery *recovery = facts->recovery;
    struct shared_group *shared = shared_groups_take(all, encodings, n);
    struct group_counter *counter = shared ? shared_groups_take_counter(all, shared, cpu) : NULL;

    if (!counter || counter->references > 1 || !ARRAY_GROW(recovery->shared, recovery->n_shared))
        return NULL;
    recovery->shared[recovery->n_shared++] = (struct restored_counter){shared, counter};
    return counter;
}

static struct group_counter *counter_facts(struct facts *facts, struct group_counter *counter,
                                           const struct perf_group_spec *spec)
{
    const size_t n = facts_count(facts, counter ? counter->n_events : 0, PMU_GROUP_MAX);
    struct encoding encodings[PMU_GROUP_MAX];

    for (size_t e = 0; e < n; e++) {
        encodings[e] = counter ? counter->events[e].encoding : (struct encoding){0};
        FACT(facts, encodings[e]);
    }
    if (!counter && facts_require(facts, n))
        counter = spec->owner ? group_counter_new(encodings, n)
                              : shared_counter_new(facts, encodings, n, spec->cpu);
    if (!facts_require(facts, counter))
        return NULL;
    FACTS(facts, counter, wanted, wanted_pinned, on, events_enabled, is_attached, is_started,
          enabled, running, stops, losses);
    for (size_t e = 0; e < n; e++)
        FACTS(facts, &counter->events[e], tag, total);
    if (spec->owner)
        facts_require(facts, !counter->is_attached && !counter->is_started);
    return counter;
}

static void group_fds_facts(struct facts *facts, struct group_fds *fds, size_t width)
{
    FACTS(facts, fds, task, enabled, running);
    if (facts_are_loaded(facts) && !facts_require(facts, ARRAY_NEW(fds->events, width)))
        return;
    for (size_t e = 0; e < width; e++)
        FACTS(facts, &fds->events[e], handle, value);
}

static bool perf_group_has_mark(const struct facts *facts, const struct perf_group *group,
                                enum saved_kind kind)
{
    for (size_t f = 0; f < group->n_fds; f++)
        if (facts_has_mark(facts, kind, group->fds[f].events->handle))
            return true;
    return false;
}

/* The descriptors that are still open are left unclaimed, and so will be closed. */
static void perf_group_forget_fds(struct perf_group *group)
{
    while (group->n_fds)
        free(group->fds[--group->n_fds].events);
    for (size_t c = 0; c < group->n_counters; c++)
        group->counters[c]->is_attached = group->counters[c]->is_started = false;
    perf_group_close(group);
}

static void perf_group_adopt(struct facts *facts, struct perf_group *group)
{
    struct recovery *recovery = facts->recovery;
    const bool was_closed = perf_group_has_mark(facts, group, MARK_CLOSED);

    if ((was_closed || group->is_shifting || perf_group_has_mark(facts, group, MARK_SWITCHED)) &&
        facts_require(facts, ARRAY_GROW(recovery->unsettled, recovery->n_unsettled)))
        recovery->unsettled[recovery->n_unsettled++] = group;
    if (was_closed)
        perf_group_forget_fds(group);
    for (size_t f = 0; f < group->n_fds; f++)
        for (size_t e = 0; e < group->width; e++)
            facts_require(facts,
                          descriptors_claim(recovery->events, group->fds[f].events[e].handle));
    budget_force(group->spec.descriptors, group->n_fds * group->width);
}

struct perf_group *perf_group_facts(struct facts *facts, struct perf_group *group,
                                    const struct perf_group_spec *spec)
{
    struct perf_group_spec own = group ? group->spec : *spec;
    struct group_counter *counters[PMU_GROUP_MAX];

    FACTS(facts, &own, pinned, on_exec, by_open, is_clock, n_pads);

    const size_t n = facts_count(facts, group ? group->n_counters : 0, PMU_GROUP_MAX);
    for (size_t c = 0; c < n; c++)
        counters[c] = counter_facts(facts, group ? group->counters[c] : NULL, &own);
    if (!group) {
        own.pad = own.n_pads ? &any_pad : NULL;
        if (!facts_require(facts, n && own.n_pads <= PMU_GROUP_MAX) ||
            !facts_require(facts, perf_group_form(&own, counters, n) == 0))
            return NULL;
        group = counters[0]->perf_group;
    }
    /* The descriptors are of use only if this release would lay the group out the same way. */
    facts_require(facts, facts_value(facts, group->width) == group->width &&
                             facts_if(facts, group->has_dummy) == group->has_dummy &&
                             group->width <= PMU_GROUP_MAX);
    FACTS(facts, group, is_open, leader_on, read_at, unreadable, has_stale_counts, is_offline,
          was_reopened, is_shifting, was_attached, error);
    FACTS_ARRAY(facts, group->fds, group->n_fds, own.target ? SIZE_MAX : 1);
    for (size_t f = 0; f < group->n_fds && !facts->has_failed; f++)
        group_fds_facts(facts, &group->fds[f], group->width);
    facts_require(facts, own.target || group->is_open == (group->n_fds == 1));
    for (size_t c = 0; c < n; c++)
        facts_require(facts, group->is_open || !(group->leader_on || group->counters[c]->on));
    if (facts_are_loaded(facts) && !facts->has_failed)
        perf_group_adopt(facts, group);
    return facts->has_failed ? NULL : group;
}

void shared_group_facts(struct facts *facts, struct perf_group *group)
{
    struct user_quotas *quotas = &facts->broker->quotas;
    struct perf_group_spec spec = {.backend = facts->broker->backend};

    spec.descriptors = facts_if(facts, group && group->spec.descriptors != &quotas->descriptors)
                           ? &quotas->user_descriptors
                           : &quotas->descriptors;
    spec.cpu = (int)facts_value(facts, group ? (uint64_t)group->spec.cpu : 0);
    if (facts_require(facts, cpuset_has(&spec.backend->pmu->possible_cpus, spec.cpu)))
        perf_group_facts(facts, group, &spec);
}

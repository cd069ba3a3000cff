/* SPDX-License-Identifier: MIT */
#include "daemon/restart/request_facts.h"

#include <string.h>

void identity_facts(struct facts *facts, struct identity *identity)
{
    struct membership *membership = identity->membership;

    FACTS(facts, identity, uid, gid, pid, capabilities, user_ns, shares_pids, is_root, account,
          rights, group_rights, weight, max_priority, is_limited);
    facts_name(facts, identity->command, sizeof identity->command);
    facts_require(facts, facts_count(facts, LIMITS, LIMITS) == LIMITS);
    for (enum limit limit = 0; limit < LIMITS; limit++)
        FACT(facts, identity->limits[limit]);
    if (!facts_if(facts, membership))
        return;

    const size_t n_groups = facts_count(facts, membership ? membership->n_groups : 0, SIZE_MAX);
    if (facts_are_loaded(facts)) {
        membership = identity->membership = malloc(sizeof *membership + n_groups * sizeof(gid_t));
        facts_require(facts, membership);
        if (!membership)
            return;
        *membership = (struct membership){.references = 1, .n_groups = n_groups};
    }
    FACT(facts, membership->cgroup);
    for (size_t g = 0; g < n_groups; g++)
        FACT(facts, membership->groups[g]);
}

void request_facts(struct facts *facts, struct pmuc_request *request)
{
    FACTS(facts, request, events, cpus, label, hold_pmu, cgroup_pattern, mode, scope, lifetime,
          flags, pid, priority, time_limit_ns, wait_ns, weight, min_share, hold_counters,
          sample_frequency, sample_period, sample_fields, branch_filter, buffer_size, refresh_ns);
    FACTS(facts, request, ring_size, stack_size, max_stack, filters);
    if (facts_are_loaded(facts))
        request->size = sizeof *request;
    facts_require(facts, request->events && request->cpus && request->label && request->hold_pmu &&
                             request->filters && request->mode <= PMUC_HOLD &&
                             request->scope <= PMUC_CGROUP && request->lifetime <= PMUC_DETACHED);
}

/* A part whose PMU has gone is loaded without a source. */
static void event_part_facts(struct facts *facts, struct event_part *part,
                             const struct catalog *catalog)
{
    const char *source = facts_borrow(facts, part->source ? part->source->name : NULL);

    FACTS(facts, part, encoding, is_counted, needs_no_guests);
    if (!facts_are_loaded(facts))
        return;
    part->source = source ? catalog_find(catalog, source) : NULL;
    part->is_counted &= part->source != NULL;
}

void event_list_facts(struct facts *facts, struct event_list *list, const struct catalog *catalog)
{
    FACT(facts, list->n_groups);
    FACTS_ARRAY(facts, list->events, list->n_events, SIZE_MAX);
    for (size_t e = 0; e < list->n_events; e++) {
        struct event *event = &list->events[e];

        FACTS(facts, event, name, text, unit, scale, group, pinned, has_levels, raw,
              wants_precision, samples_group, per_core, names_pmu, bare_length, renamed, is_weak);
        FACTS(facts, &event->sampling, period, frequency, call_graph, stack_size, max_stack);
        FACTS_ARRAY(facts, event->parts, event->n_parts, SIZE_MAX);
        for (size_t p = 0; p < event->n_parts; p++)
            event_part_facts(facts, &event->parts[p], catalog);
        facts_require(facts, event->name && event->text && event->unit && event->n_parts &&
                                 event->bare_length <= strlen(event->text));
    }
}

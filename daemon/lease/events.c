/* SPDX-License-Identifier: MIT */
#include "daemon/lease/events.h"

#include "daemon/base/open_error.h"
#include "daemon/lease/entries.h"
#include "daemon/lease/holds.h"
#include "daemon/pool/admit.h"
#include "daemon/pool/capacity.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/topdown.h"
#include "proto/tool_event.h"

/* The events of one {} group, from index `first` up to `end`, while they are added to entries. */
struct group_builder {
    struct lease *lease;
    struct lease_cgroup *cgrp;
    size_t first, end;
    struct errmsg *errmsg;
};

/* Adds an event to its group in a pool's entry. If that group exists, it is the entry's last. */
static struct event_group *group_builder_add(const struct group_builder *builder, struct pool *pool,
                                             size_t event, const struct encoding *encoding,
                                             const struct load *load)
{
    struct pool_entry *entry = lease_entry_in(builder->lease, builder->cgrp, pool);

    if (!entry)
        return NULL;
    struct event_group *group =
        entry->set.n_groups ? &entry->set.groups[entry->set.n_groups - 1] : NULL;
    if (!group || group->events[0] < builder->first)
        group = eventset_add_group(&entry->set);
    return group && eventset_add_event(&entry->set, entry->set.n_groups - 1, encoding, event,
                                       load) == 0
               ? group
               : NULL;
}

/* Why an event cannot be counted. */
struct obstacle {
    int error; /* as perf_event_open would give it; 0 if the event can be counted */
    const char *note;
};

static struct obstacle pool_why_unusable(const struct lease *lease, const struct pool *pool,
                                         const struct event_part *part)
{
    const struct cpuset cpus = lease_cpus_in(lease, pool);

    if (part->encoding.type == PERF_TYPE_SOFTWARE && part->encoding.config == PERF_COUNT_SW_DUMMY &&
        part->encoding.config1 >= TOOL_DURATION_TIME && part->encoding.config1 < TOOL_EVENTS)
        return (struct obstacle){-ENOENT, tool_events[part->encoding.config1].note};
    if (!part->source && (part->encoding.type >= PERF_TYPE_MAX ||
                          catalog_find_kind(lease->context->catalog, SOURCE_CORE)))
        return (struct obstacle){
            -ENOENT,
            "this event is for a PMU or a CPU model that this machine lacks; see pmuctl list"};
    if (!part->source)
        return (struct obstacle){-ENOENT, "this machine has no hardware PMU; if it is a virtual "
                                          "machine, the host must expose one"};
    if (part->encoding.role &&
        (part->source->kind == SOURCE_UNCORE || part->source->kind == SOURCE_OTHER))
        return (struct obstacle){-EINVAL, "its PMU only counts, and takes no samples"};
    if (!part->encoding.role && part->source->kind == SOURCE_IBS &&
        lease->request.mode != PMUC_HOLD)
        return (struct obstacle){-EINVAL, "IBS only takes samples; use pmuctl record"};
    if (source_event_is_snapshot(part->source, &part->encoding))
        return (struct obstacle){
            -EOPNOTSUPP,
            "it is a level, such as a temperature, and not a count; read it with perf stat"};
    if (part->source->excludes_guests && (part->encoding.exclude & EXCLUDE_HOST))
        return (struct obstacle){
            -EOPNOTSUPP, "KVM gives this PMU to its guests whole, so the host cannot count them"};
    if (pool && pool->kind == POOL_UNCORE && lease->cgroup_set)
        return (struct obstacle){-EINVAL, "an uncore PMU cannot tell one cgroup from another"};
    if (pool && cpuset_is_empty(&cpus))
        return (struct obstacle){-ENOENT, "its PMU counts on none of the lease's CPUs"};
    if (pool && !pool->constraints.model.counters)
        return (struct obstacle){-ENOENT, "its PMU has no counters on this machine"};
    return (struct obstacle){0, ""};
}

static bool pool_has_leases(const struct pool *pool)
{
    list_each(entry, &pool->entries, const struct pool_entry, link)
        if (entry->set.demand.state != DEMAND_REPLACED)
            return true;
    return false;
}

/* Asks the kernel whether it can count an event, and gives the event's load on its pool. */
static int lease_examine_part(const struct lease *lease, struct pool *pool, struct event_part *part,
                              struct load *load)
{
    const struct pmu_site site = {
        .cpu = cpuset_next(&lease->backend->usable_cpus, -1),
        .cpu_wide = !lease->target && part->source->kind != SOURCE_BREAKPOINT,
    };
    int error = 0;

    if (pool && (pool->kind == POOL_CORE || pool->kind == POOL_UNCORE)) {
        error = constraints_learn(&pool->constraints, &part->encoding, load);
        /* The driver for Apple's cores refuses any event that would count guests. */
        if (error == -EOPNOTSUPP && pool->kind == POOL_CORE &&
            !(part->encoding.exclude & (EXCLUDE_HOST | EXCLUDE_GUEST))) {
            part->encoding.exclude |= EXCLUDE_GUEST;
            part->needs_no_guests = true;
            error = constraints_learn(&pool->constraints, &part->encoding, load);
        }
        if (error != -EINVAL)
            return error;
        *load = (struct load){0};
        return topdown_check_metric(pool, &part->encoding);
    }
    *load = (struct load){.events[UNCONSTRAINED] = pool != NULL};
    if ((part->source->kind == SOURCE_SOFTWARE && part->encoding.config <= PERF_COUNT_SW_DUMMY) ||
        (part->source->kind == SOURCE_TRACEPOINT &&
         (lease->request.mode == PMUC_HOLD || !(lease->request.flags & PMUC_EVERY_EVENT))) ||
        (part->source->kind == SOURCE_IBS && lease->request.mode == PMUC_HOLD) ||
        lease->backend->pmu->ops->validate(lease->backend->pmu, &part->encoding, 1, site, &error))
        return 0;
    return error == -ENOSPC ? 0 : error;
}

static const char *part_why_refused(const struct event_part *part)
{
    if (part->source->kind == SOURCE_BREAKPOINT)
        return "the kernel cannot watch that address with that length and access; align the "
               "address to the length";
    if (part->encoding.branches)
        return "this machine has no branch recorder, or not for this event and filter";
    if (part->source->kind == SOURCE_IBS)
        return "IBS samples user and kernel mode together, and before Linux 6.2 only on whole "
               "CPUs; leave out the modifiers u and k, or use -a";
    return "the kernel cannot count it on this machine, or not with these modifiers";
}

/*
 * Software events stay in a group of core events, so that they run when it does. In any other group
 * they would be opened twice or on the wrong CPUs, so there they are opened separately.
 */
static struct pool *group_builder_core_pool(const struct group_builder *builder)
{
    const struct lease *lease = builder->lease;

    for (size_t e = builder->first; e < builder->end; e++) {
        const struct event *event = &lease->events.events[e];
        struct pool *pool = pools_find(lease->pools, event->parts);

        if (pool && pool->kind == POOL_CORE && !pool->is_hybrid)
            return pool;
    }
    return NULL;
}

/* On success this sets either the part's `is_counted` or `obstacle`. */
static int group_builder_add_part(const struct group_builder *builder, size_t e,
                                  struct event_part *part, struct obstacle *obstacle)
{
    struct lease *lease = builder->lease;
    struct pool *pool = pools_find(lease->pools, part);
    struct load load;
    int error = pool ? pool_measure(pool, builder->errmsg) : 0;

    if (error)
        return error;
    part->is_counted = false;
    *obstacle = pool_why_unusable(lease, pool, part);
    if (obstacle->error)
        return 0;
    if (pool && pool->resets_at_open && pool_has_leases(pool))
        return errmsg_set(builder->errmsg, -EBUSY,
                          "%s has one lease at a time, since its driver zeroes every counter when "
                          "an event is opened; ask again when that lease has ended",
                          pool->name);
    /* Seek no precision on AMD: its driver would use IBS, which cannot exclude kernel mode. */
    const bool seeks_precision =
        lease->events.events[e].wants_precision && part->encoding.role == ROLE_SAMPLED && pool &&
        pool->kind == POOL_CORE && !catalog_find(lease->context->catalog, "ibs_op");
    if (seeks_precision)
        part->encoding.precise = 3;
    while (errno_is_unsupported(error = lease_examine_part(lease, pool, part, &load)) &&
           seeks_precision && part->encoding.precise)
        part->encoding.precise--;
    if (errno_is_unsupported(error)) {
        *obstacle = (struct obstacle){error, part_why_refused(part)};
        return 0;
    }
    if (error)
        return errmsg_explain_open(error, builder->errmsg);
    load.filter = pool ? (uint16_t)part->encoding.branches : 0;

    struct event_group *group = group_builder_add(
        builder, pool ? pool : group_builder_core_pool(builder), e, &part->encoding, &load);
    if (!group)
        return errmsg_no_memory(builder->errmsg);
    group->metrics |= (uint64_t)(pool && !load_size(&load)) << (group->n_events - 1);
    part->is_counted = true;
    return 0;
}

static bool events_share_a_pool(const struct pools *pools, const struct event *a,
                                const struct event *b)
{
    for (size_t i = 0; i < a->n_parts; i++)
        for (size_t j = 0; j < b->n_parts; j++)
            if (pools_find(pools, &a->parts[i]) == pools_find(pools, &b->parts[j]))
                return true;
    return false;
}

bool event_is_counted(const struct event *event)
{
    for (size_t p = 0; p < event->n_parts; p++)
        if (event->parts[p].is_counted)
            return true;
    return false;
}

bool event_is_missing_on(const struct event *event, const struct source *core)
{
    if (event->names_pmu || !event_is_counted(event) || event->parts->source->kind != SOURCE_CORE)
        return false;
    for (size_t p = 0; p < event->n_parts; p++)
        if (event->parts[p].source == core && event->parts[p].is_counted)
            return false;
    return true;
}

static int group_builder_add_events(const struct group_builder *builder)
{
    struct lease *lease = builder->lease;
    const struct event *pooled = NULL;

    for (size_t e = builder->first; e < builder->end; e++) {
        const struct event *event = &lease->events.events[e];
        struct obstacle obstacle = {0, ""};

        if (pools_find(lease->pools, event->parts)) {
            if (pooled && !events_share_a_pool(lease->pools, pooled, event))
                return errmsg_set(builder->errmsg, -EINVAL,
                                  "%s and %s use different PMUs, so they cannot be one group; take "
                                  "one out of the braces",
                                  pooled->name, event->name);
            pooled = event;
        }
        for (size_t p = 0; p < event->n_parts; p++) {
            const int error = group_builder_add_part(builder, e, &event->parts[p], &obstacle);

            if (error)
                return error;
        }
        if (event_is_counted(event) || lease->notes[e])
            continue;
        if (lease->request.flags & PMUC_EVERY_EVENT)
            return errmsg_set(builder->errmsg, obstacle.error, "%.200s cannot be counted: %s",
                              event->name, obstacle.note);
        if (lease->request.mode == PMUC_HOLD)
            return errmsg_set(builder->errmsg, -EOPNOTSUPP, "no counter can be held for %.200s: %s",
                              event->name, obstacle.note);
        if (!(lease->notes[e] = strdup(obstacle.note)))
            return errmsg_no_memory(builder->errmsg);
    }
    return 0;
}

/* An event that cannot be counted adds nothing. Its error is reported when the event is added. */
static struct load group_builder_load_on(const struct group_builder *builder, struct pool *pool)
{
    const struct lease *lease = builder->lease;
    struct load sum = {0};

    for (size_t e = builder->first; e < builder->end; e++) {
        const struct event *event = &lease->events.events[e];

        for (size_t p = 0; p < event->n_parts; p++) {
            struct event_part part = event->parts[p];
            struct load load;

            if (pools_find(lease->pools, &part) == pool && !pool_measure(pool, builder->errmsg) &&
                !pool_why_unusable(lease, pool, &part).error &&
                !lease_examine_part(lease, pool, &part, &load))
                load_add(&sum, &load);
        }
    }
    return sum;
}

/*
 * A weak group (:W) is split into single events if it mixes PMUs, or if it would not run now.
 * Returns 1 to split it, 0, or -ENOMEM.
 */
static int group_builder_must_split(const struct group_builder *builder)
{
    const struct lease *lease = builder->lease;
    const struct event *pooled = NULL;
    bool is_weak = false;

    for (size_t e = builder->first; e < builder->end; e++)
        is_weak |= lease->events.events[e].is_weak;
    for (size_t e = builder->first; is_weak && e < builder->end; e++) {
        const struct event *event = &lease->events.events[e];

        if (!pools_find(lease->pools, event->parts))
            continue;
        if (pooled && !events_share_a_pool(lease->pools, pooled, event))
            return 1;
        pooled = event;
    }
    for (size_t p = 0; pooled && p < lease->pools->n; p++) {
        struct pool *pool = lease->pools->list[p];
        const struct load load = group_builder_load_on(builder, pool);
        const struct cpuset cpus = lease_cpus_in(lease, pool);
        const int has_room = load_size(&load) ? pool_has_room_for(pool, &load, &cpus) : 1;

        if (has_room <= 0)
            return has_room < 0 ? has_room : 1;
    }
    return 0;
}

static int group_builder_add_group(const struct group_builder *builder)
{
    struct group_builder single = *builder;
    int error = 0;

    /* A sample of a group's counts needs the whole group. */
    const int must_split = builder->lease->events.events[builder->first].samples_group
                               ? 0
                               : group_builder_must_split(builder);
    if (must_split < 0)
        return errmsg_no_memory(builder->errmsg);
    if (!must_split)
        return group_builder_add_events(builder);
    for (; !error && single.first < builder->end; single.first++) {
        single.end = single.first + 1;
        error = group_builder_add_events(&single);
    }
    return error;
}

/* A placeholder has config1 set, so that it is not shared with the dummies that serve as clocks. */
static int lease_add_placeholders(struct lease *lease, struct lease_cgroup *cgrp, struct pool *pool,
                                  struct errmsg *errmsg)
{
    const struct cpuset cpus = lease_cpus_in(lease, pool);
    struct encoding placeholder = encoding_dummy;
    struct cpuset_text text;
    struct errmsg note;

    placeholder.config1 = 1;
    for (size_t e = 0; e < lease->events.n_events && !cpuset_is_empty(&cpus); e++) {
        const struct group_builder builder = {.lease = lease, .cgrp = cgrp, .first = SIZE_MAX};

        if (!event_is_missing_on(&lease->events.events[e], pool->source))
            continue;
        const int error = pool_measure(pool, errmsg);
        if (error)
            return error;
        struct event_group *group =
            group_builder_add(&builder, pool, e, &placeholder, &(struct load){0});
        errmsg_write(&note, "%s cannot count it, so the row lacks any time on %s %.200s",
                     pool->name, cpuset_count(&cpus) > 1 ? "CPUs" : "CPU",
                     cpuset_format(&cpus, &text));
        if (!group || (!lease->notes[e] && !(lease->notes[e] = strdup(note.text))))
            return errmsg_no_memory(errmsg);
        group->is_placeholder = true;
    }
    return 0;
}

/* Refuses a group that can never fit, with the errno that the kernel gives as its last event joins:
 * ENOSPC for breakpoints, and otherwise EINVAL. */
static int pool_entry_check_groups(const struct pool_entry *entry, struct errmsg *errmsg)
{
    for (size_t g = 0; entry->pool && g < entry->set.n_groups; g++) {
        struct load load = entry->set.demand.groups[g].load;

        load.filter = 0;
        if (!load_fits(&load, &entry->pool->constraints.model))
            return errmsg_set(errmsg, entry->pool->kind == POOL_DEBUG ? -ENOSPC : -EINVAL,
                              "the %s counters can never run this group of %u; split the group",
                              entry->pool->name, load_size(&load));
    }
    return 0;
}

/* Each such dummy is a group, because a sibling would report even while its leader is disabled. */
static int lease_add_reporter(struct lease *lease, struct lease_cgroup *cgrp,
                              enum encoding_role role, struct errmsg *errmsg)
{
    struct pool_entry *entry = lease_entry_in(lease, cgrp, NULL);
    struct encoding dummy = encoding_dummy;

    dummy.role = role;
    return entry && eventset_add_group(&entry->set) &&
                   eventset_add_event(&entry->set, entry->set.n_groups - 1, &dummy, EVENT_UNLISTED,
                                      &(struct load){0}) == 0
               ? 0
               : errmsg_no_memory(errmsg);
}

static int lease_add_event_entries(struct lease *lease, struct lease_cgroup *cgrp,
                                   struct errmsg *errmsg)
{
    const struct event_list *list = &lease->events;
    struct group_builder builder = {.lease = lease, .cgrp = cgrp, .errmsg = errmsg};
    const size_t first_entry = lease->n_entries;
    int error = 0;

    for (; !error && builder.first < list->n_events; builder.first = builder.end) {
        while (builder.end < list->n_events &&
               list->events[builder.end].group == list->events[builder.first].group)
            builder.end++;
        error = group_builder_add_group(&builder);
    }
    for (size_t e = first_entry; !error && e < lease->n_entries; e++) {
        error = pool_entry_group_topdown(lease->entries[e], list, errmsg);
        if (!error && (lease->request.flags & PMUC_EVERY_EVENT))
            error = pool_entry_check_groups(lease->entries[e], errmsg);
    }
    for (size_t p = 0; !error && lease->request.mode != PMUC_HOLD && p < lease->pools->n; p++) {
        if (lease->pools->list[p]->is_hybrid)
            error = lease_add_placeholders(lease, cgrp, lease->pools->list[p], errmsg);
    }
    if (error || !request_samples(&lease->request))
        return error;

    error = lease_add_reporter(lease, cgrp, ROLE_SIDEBAND, errmsg);
    return error || !(lease->request.sample_fields & PMUC_SAMPLE_SWITCHES)
               ? error
               : lease_add_reporter(lease, cgrp, ROLE_SWITCHES, errmsg);
}

int lease_build_entries(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg)
{
    const size_t first = lease->n_entries;

    if (lease_uses_debug_registers(lease) && pools_split_debug_registers(lease->pools) < 0)
        return errmsg_no_memory(errmsg);
    int error =
        !lease->events.n_events ? lease_add_hold_entries(lease, cgrp, errmsg)
        : lease_traces(lease)
            ? lease_add_trace_entries(lease, cgrp,
                                      pools_find(lease->pools, lease->events.events->parts), errmsg)
            : lease_add_event_entries(lease, cgrp, errmsg);

    for (size_t e = first; !error && e < lease->n_entries; e++)
        if (pool_entry_enter(lease->entries[e]) < 0)
            error = errmsg_no_memory(errmsg);
    lease_sync_entries(lease);
    return error;
}

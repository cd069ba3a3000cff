/* SPDX-License-Identifier: MIT */
#include "daemon/events/metric_groups.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

enum {
    FEWEST_COUNTERS = 4, /* every PMU has this many, and half of a large one is no more */
    MOST_COUNTERS = 8,
    FIXED_COUNTERS = 2, /* cycles and instructions may need no general counter */
};

struct event_set {
    const struct event *events[EVENT_GROUP_MAX - 1]; /* the broker may add a `slots` leader */
    size_t n_events;
    bool is_closed;         /* it takes no more events that need a counter */
    bool pmu_fits;          /* all the metrics' events on its PMU can be counted at once */
    struct event_set *host; /* the set that became this one's group; it may be this one */
    size_t position;        /* of its first event in the list, plus 1 */
};

static bool events_share_pmu(const struct event *a, const struct event *b)
{
    const struct source *source = a->parts->source;

    return source && source == b->parts->source && a->n_parts == b->n_parts &&
           (source->kind == SOURCE_CORE || source->kind == SOURCE_UNCORE ||
            source->kind == SOURCE_BREAKPOINT);
}

/* Intel's `slots` and top-down events take no general counter, and count only as a group. */
static bool event_is_topdown(const struct event *event)
{
    const struct event_part *part = event->parts;
    const uint64_t config = part->encoding.config;

    return (config == 0x400 || (config & ~UINT64_C(0x700)) == 0x8000) && part->source &&
           part->source->kind == SOURCE_CORE && source_find_alias(part->source, "slots");
}

static size_t set_find(const struct event_set *set, const struct event *event)
{
    size_t e = 0;

    while (e < set->n_events && set->events[e] != event)
        e++;
    return e;
}

static size_t set_count_counters(const struct event_set *set)
{
    size_t counters = 0;

    for (size_t e = 0; e < set->n_events; e++)
        counters += !event_is_topdown(set->events[e]);
    return counters;
}

/* Returns false if the event cannot be in one group with the set's. */
static bool set_add(struct event_set *set, const struct event *event)
{
    const bool is_topdown = event_is_topdown(event);

    if (set_find(set, event) < set->n_events)
        return true;
    if (set->n_events == COUNT_OF(set->events) || !events_share_pmu(set->events[0], event) ||
        (set->is_closed && !(is_topdown && event_is_topdown(set->events[0]))))
        return false;
    for (size_t e = 0; is_topdown && e < set->n_events; e++)
        if (event_is_topdown(set->events[e]) &&
            set->events[e]->parts->encoding.exclude != event->parts->encoding.exclude)
            return false;
    set->events[set->n_events++] = event;
    return true;
}

/* Counts the counters that some uses need on one event's PMU, but stops above `limit`. */
static size_t uses_count_counters(const struct event_use *use, const struct event_use *end,
                                  const struct event *event, size_t limit)
{
    struct event_set seen = {0};

    for (; use < end && seen.n_events <= limit && seen.n_events < COUNT_OF(seen.events); use++)
        if (events_share_pmu(use->event, event) && set_find(&seen, use->event) == seen.n_events &&
            !event_is_topdown(use->event))
            seen.events[seen.n_events++] = use->event;
    return seen.n_events;
}

/* Divides each metric's events into sets, and leaves each use's set in its `position`. */
static size_t grouping_make_sets(const struct metric_grouping *grouping, struct event_set *sets)
{
    const struct event_use *const end = grouping->uses + grouping->n_uses;
    const struct event_use *first = grouping->uses, *last = first;
    const size_t most = (grouping->room ? grouping->room : MOST_COUNTERS) + FIXED_COUNTERS;
    size_t n_sets = 0, first_set = 0;

    for (struct event_use *use = grouping->uses; use < end; use++) {
        if (use == last) {
            for (first = use; last < end && last->metric == use->metric;)
                last++;
            first_set = n_sets;
        }
        use->position = first_set;
        while (use->position < n_sets && !set_add(&sets[use->position], use->event))
            use->position++;
        if (use->position < n_sets)
            continue;

        const struct source *source = use->event->parts->source;
        sets[n_sets++] = (struct event_set){
            .events = {use->event},
            .n_events = 1,
            .is_closed =
                use->is_ungrouped || uses_count_counters(first, last, use->event, most) > most,
            .pmu_fits = source && source->kind == SOURCE_CORE &&
                        uses_count_counters(grouping->uses, end, use->event, grouping->room) <=
                            grouping->room,
        };
    }
    return n_sets;
}

/* Returns how many events `set` would add to `host`, or SIZE_MAX if they are better apart. */
static size_t set_try_merge(const struct event_set *set, const struct event_set *host, size_t small,
                            struct event_set *merged)
{
    if (set->events[0]->parts->source != host->events[0]->parts->source)
        return SIZE_MAX;
    *merged = *host;
    merged->is_closed |= set->is_closed;
    for (size_t e = 0; e < set->n_events; e++)
        if (!set_add(merged, set->events[e]))
            return SIZE_MAX;
    merged->is_closed = host->is_closed;

    const size_t added = merged->n_events - host->n_events;
    if (added == 0 || set->pmu_fits ||
        (added < set->n_events && set_count_counters(merged) <= small))
        return added;
    return SIZE_MAX;
}

/* The largest sets go first, so that each smaller one can find a set that has all its events. */
static int grouping_merge_sets(const struct metric_grouping *grouping, struct event_set *sets,
                               size_t n_sets)
{
    const size_t small =
        grouping->room && grouping->room < FEWEST_COUNTERS ? grouping->room : FEWEST_COUNTERS;
    AUTO(free_memory) struct event_set **hosts = NULL;
    size_t n_hosts = 0;

    if (!ARRAY_NEW(hosts, n_sets))
        return -ENOMEM;
    for (size_t size = COUNT_OF(sets->events); size > 0; size--) {
        for (struct event_set *set = sets; set < sets + n_sets; set++) {
            struct event_set merged;
            size_t fewest = SIZE_MAX;

            if (set->host || set->n_events != size)
                continue;
            set->host = set;
            for (size_t h = 0; grouping->shares && fewest > 0 && h < n_hosts; h++) {
                const size_t added = set_try_merge(set, hosts[h], small, &merged);

                if (added < fewest) {
                    fewest = added;
                    set->host = hosts[h];
                }
            }
            if (set->host == set)
                hosts[n_hosts++] = set;
            else if (set_try_merge(set, set->host, small, &merged) > 0)
                *set->host = merged;
        }
    }
    return 0;
}

int metric_groups_form(const struct metric_grouping *grouping, char **events)
{
    AUTO(free_memory) struct event_set *sets = NULL;
    size_t n_events = 0, length = 1;

    if (!ARRAY_NEW(sets, grouping->n_uses) ||
        grouping_merge_sets(grouping, sets, grouping_make_sets(grouping, sets)) < 0)
        return -ENOMEM;
    for (size_t u = 0; u < grouping->n_uses; u++)
        length += strlen(grouping->uses[u].event->text) + sizeof "{}:W";

    char *out = *events = calloc(1, length);
    if (!out)
        return -ENOMEM;
    for (size_t u = 0; u < grouping->n_uses; u++) {
        struct event_use *use = &grouping->uses[u];
        struct event_set *group = sets[use->position].host;

        if (!group->position) {
            group->position = n_events + 1;
            for (size_t e = 0; e < group->n_events; e++)
                out += sprintf(out, "%s%s%s", n_events++ ? "," : "",
                               e == 0 && group->n_events > 1 ? "{" : "", group->events[e]->text);
            out = stpcpy(out, group->n_events > 1 ? "}:W" : "");
        }
        use->position = group->position - 1 + set_find(group, use->event);
    }
    return (int)n_events;
}

/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

int parsed_events_fetch(struct parsed_events *parsed, struct pmuc_conn *conn, const char *text)
{
    const int result = print_if_failed(pmuc_encode(conn, text, &parsed->snapshot));
    struct pmuc_encoding encoding;

    for (size_t i = 0; result == 0 && pmuc_snapshot_encoding(parsed->snapshot, i, &encoding) > 0;
         i++)
        if (encoding.event == parsed->count)
            ARRAY_APPEND(parsed->items, parsed->count, encoding);
    return result;
}

void parsed_events_clear(struct parsed_events *parsed)
{
    pmuc_snapshot_free(parsed->snapshot);
    free(parsed->items);
    *parsed = (struct parsed_events){0};
}

static void split_add_cgroup(struct split *split, const char *name, size_t length)
{
    ARRAY_APPEND(split->cgroups, split->n_cgroups,
                 length ? exit_if_null(strndup(name, length)) : NULL);
}

/* Assigns cgroups to the events up to `n_events`, from -G flags with no -e between them. */
static int split_assign_cgroups(struct split *split, size_t n_events, const struct flag_use *uses,
                                size_t n_uses)
{
    const char *default_name = n_uses == 1 && !strchr(uses->value, ',') ? uses->value : "";

    for (size_t i = 0; i < n_uses; i++) {
        const char *name = uses[i].value;

        do {
            const size_t length = strcspn(name, ",");

            if (split->n_cgroups >= n_events)
                return fail_with(-EINVAL,
                                 "-G %s names more cgroups than there are events before it; to "
                                 "count every event in each, use --for-each-cgroup",
                                 uses[i].value);
            split_add_cgroup(split, name, length);
            name += length;
        } while (*name++);
    }
    while (split->n_cgroups < n_events)
        split_add_cgroup(split, default_name, strlen(default_name));
    return 0;
}

/* Pairs the names that -G gives with the events that come before them, as perf does. */
static int split_read_cgroups(struct split *split, struct pmuc_conn *conn, const char *events,
                              const struct flag_uses *uses)
{
    int result = 0;

    for (size_t first = 0, end = 0; first < uses->count && result == 0; first = end) {
        const size_t offset = uses->items[first].offset;
        /* Without -e the offset is 0, and -G applies to all the default events. */
        char *text = exit_if_null(strndup(events, offset ? offset : strlen(events)));
        struct parsed_events before = {0};

        while (end < uses->count && uses->items[end].offset == offset)
            end++;
        /* Only the broker knows how many events a wildcard matches. */
        result = parsed_events_fetch(&before, conn, text);
        if (result == 0)
            result = split_assign_cgroups(split, before.count, &uses->items[first], end - first);
        parsed_events_clear(&before);
        free(text);
    }
    return result;
}

/* Returns how many events the first `length` bytes of a list have, or a negative errno. */
static int events_count(struct pmuc_conn *conn, const char *events, size_t length)
{
    char *text = exit_if_null(strndup(events, length));
    struct parsed_events parsed = {0};
    const int result = length ? parsed_events_fetch(&parsed, conn, text) : 0;
    const int count = (int)parsed.count;

    parsed_events_clear(&parsed);
    free(text);
    return result < 0 ? result : count;
}

/* As in perf, a filter applies to every event of the -e before it, and two must both hold. */
static int split_add_filter(struct split *split, struct pmuc_conn *conn, const char *events,
                            const struct flag_use *use)
{
    if (!*use->value)
        return fail_with(-EINVAL, "--filter needs a value, and was given an empty one");

    const int first = events_count(conn, events, use->last);
    const int end = first < 0 ? first : events_count(conn, events, use->offset);
    if (end < 0)
        return end;
    while (split->n_filters < (size_t)end)
        ARRAY_APPEND(split->filters, split->n_filters, NULL);
    for (char **filter = split->filters + first; filter < split->filters + end; filter++) {
        char *earlier = *filter;

        *filter =
            earlier ? xasprintf("(%s) && (%s)", earlier, use->value) : xasprintf("%s", use->value);
        free(earlier);
        for (char *newline; (newline = strchr(*filter, '\n'));)
            *newline = ' ';
    }
    return 0;
}

static char *split_join_filters(const struct split *split, const struct split_part *part)
{
    struct memstream lines;

    memstream_open(&lines);
    for (size_t i = 0; i < part->n_positions; i++) {
        const char *filter =
            part->positions[i] < split->n_filters ? split->filters[part->positions[i]] : NULL;

        fprintf(lines.file, "%s\n", filter ? filter : "");
    }
    return memstream_close(&lines);
}

static const char *split_cgroup_of(const struct split *split, uint32_t event)
{
    return event < split->n_cgroups ? split->cgroups[event] : NULL;
}

static bool cgroups_agree(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Adds the part if it is new. */
static struct split_part *split_find(struct split *split, const char *cgroup, bool pinned)
{
    for (size_t i = 0; i < split->n_parts; i++)
        if (split->parts[i].pinned == pinned && cgroups_agree(split->parts[i].cgroup, cgroup))
            return &split->parts[i];
    ARRAY_APPEND(split->parts, split->n_parts,
                 (struct split_part){.cgroup = cgroup, .pinned = pinned});
    return &split->parts[split->n_parts - 1];
}

/* Adds to the parts either the pinned groups or the others, as `pinned` says. */
static int split_gather(struct split *split, const struct parsed_events *parsed, bool all_pinned,
                        bool pinned)
{
    bool in_group = false;

    for (uint32_t i = 0; i < parsed->count; i++) {
        const struct pmuc_encoding *event = &parsed->items[i], *next = event + 1;
        const char *cgroup = split_cgroup_of(split, i);
        const bool group_goes_on = i + 1 < parsed->count && next->group == event->group;

        if ((all_pinned || event->pinned) != pinned)
            continue;
        if (group_goes_on && !cgroups_agree(cgroup, split_cgroup_of(split, i + 1)))
            return fail_with(-EINVAL, "%s and %s are in one group, so -G must give them one cgroup",
                             event->name, next->name);

        struct split_part *part = split_find(split, cgroup, pinned);
        comma_append(&part->events, "%s%s%s", group_goes_on && !in_group ? "{" : "", event->text,
                     in_group && !group_goes_on ? "}" : "");
        ARRAY_APPEND(part->positions, part->n_positions, i);
        in_group = group_goes_on;
    }
    return 0;
}

int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct target_options *target)
{
    const bool all_pinned = request->mode == PMUC_PINNED;
    struct parsed_events parsed = {0};
    int result = split_read_cgroups(split, conn, request->events, &target->cgroups);

    for (size_t i = 0; i < target->filters.count && result == 0; i++)
        result = split_add_filter(split, conn, request->events, &target->filters.items[i]);
    if (result == 0 && (split->n_cgroups > 0 || split->n_filters > 0 || !all_pinned))
        result = parsed_events_fetch(&parsed, conn, request->events);
    if (result == 0)
        result = split_gather(split, &parsed, all_pinned, true);
    if (result == 0)
        result = split_gather(split, &parsed, all_pinned, false);
    parsed_events_clear(&parsed);
    for (size_t i = 0; split->n_filters > 0 && i < split->n_parts; i++)
        split->parts[i].filters = split_join_filters(split, &split->parts[i]);
    if (result < 0 || split->n_parts > 1)
        return result;

    /* A list that needs no dividing goes to the broker exactly as the user wrote it. */
    struct split_part *whole = split->n_parts ? split->parts : split_find(split, NULL, all_pinned);
    free(whole->events);
    whole->events = exit_if_null(strdup(request->events));
    return 0;
}

uint32_t split_position(const struct split_part *part, uint32_t event)
{
    return event < part->n_positions ? part->positions[event] : event;
}

void split_clear(struct split *split)
{
    for (size_t i = 0; i < split->n_parts; i++) {
        free(split->parts[i].events);
        free(split->parts[i].filters);
        free(split->parts[i].positions);
    }
    free(split->parts);
    for (size_t i = 0; i < split->n_cgroups; i++)
        free(split->cgroups[i]);
    free(split->cgroups);
    for (size_t i = 0; i < split->n_filters; i++)
        free(split->filters[i]);
    free(split->filters);
}

/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/measure/row_table.h"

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
                              const struct target_options *target)
{
    const struct flag_uses *uses = &target->cgroups;
    /* Without -e, or as one name after every -e, -G also covers the events of -M, -d and -T. */
    const bool covers_last = uses->count == 1 && target->events &&
                             !strchr(uses->items->value, ',') &&
                             uses->items->offset == strlen(target->events);
    int result = 0;

    for (size_t first = 0, end = 0; first < uses->count && result == 0; first = end) {
        const size_t offset = uses->items[first].offset;
        char *text =
            exit_if_null(strndup(events, !offset || covers_last ? strlen(events) : offset));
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

/* Every encoding of a list, with what decides how it is divided and rewritten. */
struct split_input {
    struct pmuc_encoding *encodings;
    size_t count;
    const struct rewrite *rewrite;
    bool all_pinned, per_cpu;
    bool is_rewritten;
};

/* Appends one variant of each event in `group`, in braces. Returns false if there is none. */
static bool split_part_add(struct split_part *part, struct split_input *input,
                           const struct pmuc_encoding *group, size_t size, size_t variant)
{
    const size_t before = part->n_positions;
    char *members = NULL;

    for (size_t first = 0, end = 0; first < size; first = end) {
        struct rewritten event;
        size_t n = part->n_positions;

        while (end < size && group[end].event == group[first].event)
            end++;
        if (!rewrite_event(input->rewrite, &group[first], end - first, variant, input->per_cpu,
                           &event))
            continue;
        input->is_rewritten |= event.per_core;
        comma_append(&members, "%s", event.text);
        ARRAY_APPEND(part->rewritten, n, event);
        ARRAY_APPEND(part->positions, part->n_positions, group[first].event);
    }
    if (!members)
        return false;
    comma_append(&part->events, part->n_positions - before > 1 ? "{%s}" : "%s", members);
    free(members);
    return true;
}

/* Adds to the parts either the pinned groups or the others, as `pinned` says. */
static int split_gather(struct split *split, struct split_input *input, bool pinned)
{
    for (size_t first = 0, end = 0; first < input->count; first = end) {
        const struct pmuc_encoding *leader = &input->encodings[first];
        const char *cgroup = split_cgroup_of(split, leader->event);
        bool is_pinned = input->all_pinned;

        for (; end < input->count &&
               (input->rewrite->one_group || input->encodings[end].group == leader->group);
             end++) {
            const struct pmuc_encoding *member = &input->encodings[end];

            is_pinned |= member->pinned;
            if (!cgroups_agree(cgroup, split_cgroup_of(split, member->event)))
                return fail_with(-EINVAL,
                                 "%s and %s are in one group, so -G must give them one cgroup",
                                 leader->name, member->name);
        }
        for (size_t variant = 0; is_pinned == pinned; variant++)
            if (!split_part_add(split_find(split, cgroup, pinned), input, leader, end - first,
                                variant))
                break;
    }
    return 0;
}

static int split_check_cputype(struct pmuc_conn *conn, const struct rewrite *rewrite)
{
    struct parsed_events cycles = {0};
    struct pmuc_encoding encoding;
    bool is_found = false;
    const int result = parsed_events_fetch(&cycles, conn, "cycles");

    for (size_t i = 0; result == 0 && pmuc_snapshot_encoding(cycles.snapshot, i, &encoding) > 0;
         i++)
        is_found |= rewrite_has_cputype(rewrite, &encoding);
    parsed_events_clear(&cycles);
    if (result < 0 || is_found)
        return result;
    return fail_with(
        -EINVAL,
        "--cputype: this machine has no PMU cpu_%s; 'pmuctl encode cycles' shows its core PMUs",
        rewrite->cputype);
}

int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct target_options *target)
{
    struct split_input input = {.rewrite = &target->rewrite,
                                .all_pinned = request->mode == PMUC_PINNED,
                                .per_cpu = request->flags & PMUC_PER_CPU,
                                .is_rewritten = rewrite_is_asked(&target->rewrite)};
    struct parsed_events parsed = {0};
    struct pmuc_encoding encoding;
    int result = split_read_cgroups(split, conn, request->events, target);

    for (size_t i = 0; i < target->filters.count && result == 0; i++)
        result = split_add_filter(split, conn, request->events, &target->filters.items[i]);
    if (result == 0 && target->rewrite.cputype)
        result = split_check_cputype(conn, &target->rewrite);
    if (result == 0 && (split->n_cgroups > 0 || split->n_filters > 0 || input.is_rewritten ||
                        input.per_cpu || !input.all_pinned))
        result = parsed_events_fetch(&parsed, conn, request->events);
    while (parsed.snapshot && pmuc_snapshot_encoding(parsed.snapshot, input.count, &encoding) > 0)
        ARRAY_APPEND(input.encodings, input.count, encoding);
    if (result == 0)
        result = split_gather(split, &input, true);
    if (result == 0)
        result = split_gather(split, &input, false);
    free(input.encodings);
    parsed_events_clear(&parsed);
    for (size_t i = 0; split->n_filters > 0 && i < split->n_parts; i++)
        split->parts[i].filters = split_join_filters(split, &split->parts[i]);
    if (result < 0 || split->n_parts > 1 || input.is_rewritten)
        return result;

    /* A list that needs no dividing goes to the broker exactly as the user wrote it. */
    struct split_part *whole =
        split->n_parts ? split->parts : split_find(split, NULL, input.all_pinned);
    free(whole->events);
    whole->events = exit_if_null(strdup(request->events));
    return 0;
}

void split_translate_row(const struct split_part *part, struct pmuc_count *row)
{
    const struct rewritten *rewritten =
        row->event < part->n_positions ? &part->rewritten[row->event] : NULL;

    if (rewritten && rewritten->name)
        row->name = rewritten->name;
    if (rewritten && rewritten->per_core)
        row->flags |= ROW_PER_CORE;
    if (part->cgroup)
        row->cgroup = part->cgroup;
    row->event = split_position(part, row->event);
}

uint32_t split_position(const struct split_part *part, uint32_t event)
{
    return event < part->n_positions ? part->positions[event] : event;
}

void split_clear(struct split *split)
{
    for (size_t i = 0; i < split->n_parts; i++) {
        for (size_t e = 0; e < split->parts[i].n_positions; e++) {
            free(split->parts[i].rewritten[e].text);
            free(split->parts[i].rewritten[e].name);
        }
        free(split->parts[i].rewritten);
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

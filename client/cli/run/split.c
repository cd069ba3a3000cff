/* SPDX-License-Identifier: MIT */
#include "client/cli/run/split.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

static struct split_part *split_add(struct split *split, const char *cgroup, bool pinned)
{
    ARRAY_APPEND(split->parts, split->n_parts,
                 (struct split_part){.cgroup = cgroup, .pinned = pinned});
    return &split->parts[split->n_parts - 1];
}

static bool cgroups_agree(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct split_part *split_find(struct split *split, const char *cgroup, bool pinned)
{
    for (size_t i = 0; i < split->n_parts; i++)
        if (split->parts[i].pinned == pinned && cgroups_agree(split->parts[i].cgroup, cgroup))
            return &split->parts[i];
    return split_add(split, cgroup, pinned);
}

/* An event has an encoding for each PMU that counts it; this skips to the next event's first. */
static bool encodings_next_event(const struct pmuc_snapshot *encodings, size_t *index,
                                 struct pmuc_encoding *first)
{
    struct pmuc_encoding other;

    if (pmuc_snapshot_encoding(encodings, *index, first) != 1)
        return false;
    while (pmuc_snapshot_encoding(encodings, ++*index, &other) == 1 && other.event == first->event)
        continue;
    return true;
}

static void part_append(struct split_part *part, const struct pmuc_encoding *event,
                        bool opens_group, bool closes_group)
{
    comma_append(&part->events, "%s%s%s", opens_group ? "{" : "", event->text,
                 closes_group ? "}" : "");
    ARRAY_APPEND(part->positions, part->n_positions, event->event);
}

/* Adds to the parts either the pinned groups or the others, as `pinned` says. */
static int split_gather(struct split *split, const struct pmuc_snapshot *encodings,
                        const struct cgroup_flags *cgroup_flags, bool all_pinned, bool pinned)
{
    struct pmuc_encoding event;
    struct pmuc_encoding next;
    bool in_group = false;

    for (size_t index = 0; encodings_next_event(encodings, &index, &event);) {
        if ((all_pinned || event.pinned) != pinned)
            continue;

        const char *cgroup = cgroup_flags_find(cgroup_flags, event.event);
        bool group_goes_on =
            pmuc_snapshot_encoding(encodings, index, &next) == 1 && next.group == event.group;
        if (group_goes_on && !cgroups_agree(cgroup, cgroup_flags_find(cgroup_flags, next.event)))
            return fail_with(-EINVAL, "%s and %s are in one group, so -G must give them one cgroup",
                             event.name, next.name);
        part_append(split_find(split, cgroup, pinned), &event, group_goes_on && !in_group,
                    in_group && !group_goes_on);
        in_group = group_goes_on;
    }
    return 0;
}

int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct cgroup_flags *cgroup_flags)
{
    bool all_pinned = request->mode == PMUC_PINNED;
    struct pmuc_snapshot *encodings = NULL;
    int result = 0;

    *split = (struct split){0};
    if (cgroup_flags->n_events > 0 || !all_pinned)
        result = print_if_failed(pmuc_encode(conn, request->events, &encodings));
    if (encodings)
        result = split_gather(split, encodings, cgroup_flags, all_pinned, true);
    if (encodings && result == 0)
        result = split_gather(split, encodings, cgroup_flags, all_pinned, false);
    pmuc_snapshot_free(encodings);
    if (result < 0 || split->n_parts > 1)
        return result;

    /* A list that needs no dividing goes to the broker exactly as the user wrote it. */
    bool pinned = split->n_parts ? split->parts[0].pinned : all_pinned;
    split_clear(split);
    split_add(split, cgroup_flags_find(cgroup_flags, 0), pinned)->events =
        exit_if_null(strdup(request->events));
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
        free(split->parts[i].positions);
    }
    free(split->parts);
    *split = (struct split){0};
}

/* SPDX-License-Identifier: MIT */
#include "client/cli/split.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"

/* The grammar is the broker's. This only saves a round trip, so a false yes does no harm. */
static bool events_may_pin(const char *events)
{
    for (const char *d = strchr(events, 'D'); d; d = strchr(d + 1, 'D')) {
        const char *start = d;

        while (start > events && strchr("ukhpPGHSDIWebrwx", start[-1]))
            start--;
        if (start > events && strchr(":/} \t", start[-1]))
            return true;
    }
    return false;
}

void split_keep_whole(struct split *split, const char *events)
{
    *split = (struct split){.parts[0].events = complain_if_null(strdup(events)), .n_parts = 1};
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

static void part_gather(struct split_part *part, const struct pmuc_snapshot *encodings, bool pinned)
{
    size_t size;
    FILE *list = complain_if_null(open_memstream(&part->events, &size));
    struct pmuc_encoding event;
    struct pmuc_encoding next;
    bool in_group = false;

    part->pinned = pinned;
    for (size_t index = 0; encodings_next_event(encodings, &index, &event);) {
        if ((event.pinned != 0) != pinned)
            continue;

        bool group_goes_on =
            pmuc_snapshot_encoding(encodings, index, &next) == 1 && next.group == event.group;
        fprintf(list, "%s%s%s%s", part->n_places ? "," : "", group_goes_on && !in_group ? "{" : "",
                event.text, in_group && !group_goes_on ? "}" : "");
        in_group = group_goes_on;
        part->places =
            complain_if_null(reallocarray(part->places, part->n_places + 1, sizeof *part->places));
        part->places[part->n_places++] = event.event;
    }
    fclose(list);
    complain_if_null(part->events);
}

int split_events(struct split *split, struct pmuc_conn *conn, const char *events)
{
    *split = (struct split){0};
    if (!events_may_pin(events)) {
        split_keep_whole(split, events);
        return 0;
    }

    struct pmuc_snapshot *encodings;
    int result = complain_if_failed(pmuc_encode(conn, events, &encodings));
    if (result < 0)
        return result;
    part_gather(&split->parts[0], encodings, true);
    part_gather(&split->parts[1], encodings, false);
    split->n_parts = 2;
    pmuc_snapshot_free(encodings);

    bool any_pinned = split->parts[0].n_places > 0;
    if (!any_pinned || split->parts[1].n_places == 0) {
        split_clear(split);
        split_keep_whole(split, events);
        split->parts[0].pinned = any_pinned;
    }
    return 0;
}

uint32_t split_place(const struct split_part *part, uint32_t event)
{
    return event < part->n_places ? part->places[event] : event;
}

void split_clear(struct split *split)
{
    for (size_t i = 0; i < split->n_parts; i++) {
        free(split->parts[i].events);
        free(split->parts[i].places);
    }
    *split = (struct split){0};
}

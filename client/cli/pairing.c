/* SPDX-License-Identifier: MIT */
#include "client/cli/pairing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/complain.h"

/* Only the broker knows the grammar, and how many events a wildcard stands for. */
static int events_count(struct pmuc_conn *conn, const char *events, size_t length, size_t *count)
{
    char *start = complain_if_null(strndup(events, length));
    struct pmuc_snapshot *encodings;
    struct pmuc_encoding encoding;
    int result = complain_if_failed(pmuc_encode(conn, start, &encodings));

    *count = 0;
    for (size_t i = 0; result == 0 && pmuc_snapshot_encoding(encodings, i, &encoding) == 1; i++)
        *count = (size_t)encoding.event + 1;
    pmuc_snapshot_free(encodings);
    free(start);
    return result;
}

static void pairing_append(struct pairing *pairing, const char *name, size_t length)
{
    pairing->cgroups = complain_if_null(
        reallocarray(pairing->cgroups, pairing->n_events + 1, sizeof *pairing->cgroups));
    pairing->cgroups[pairing->n_events++] = length ? complain_if_null(strndup(name, length)) : NULL;
}

/* Pairs the events up to `n_events` with the names of flags that no -e comes between. */
static int pairing_extend(struct pairing *pairing, size_t n_events, const struct flag_mark *marks,
                          size_t n_marks)
{
    const char *filler = n_marks == 1 && !strchr(marks->value, ',') ? marks->value : "";

    for (size_t i = 0; i < n_marks; i++) {
        const char *name = marks[i].value;
        size_t length;

        do {
            length = strcspn(name, ",");
            if (pairing->n_events >= n_events)
                return complain_and(-EINVAL,
                                    "-G %s names more cgroups than there are events before it; to "
                                    "count every event in each, use --for-each-cgroup",
                                    marks[i].value);
            pairing_append(pairing, name, length);
            name += length;
        } while (*name++);
    }
    while (pairing->n_events < n_events)
        pairing_append(pairing, filler, strlen(filler));
    return 0;
}

int pairing_make(struct pairing *pairing, struct pmuc_conn *conn, const char *events,
                 const struct flag_marks *marks)
{
    int result = 0;

    *pairing = (struct pairing){0};
    for (size_t first = 0, end = 0; first < marks->count && result == 0; first = end) {
        size_t offset = marks->items[first].offset;
        size_t n_events;

        while (end < marks->count && marks->items[end].offset == offset)
            end++;
        /* With no -e at all, the events are the default ones. */
        result = events_count(conn, events, offset ? offset : strlen(events), &n_events);
        if (result == 0)
            result = pairing_extend(pairing, n_events, &marks->items[first], end - first);
    }
    return result;
}

const char *pairing_find(const struct pairing *pairing, uint32_t event)
{
    return event < pairing->n_events ? pairing->cgroups[event] : NULL;
}

void pairing_clear(struct pairing *pairing)
{
    for (size_t i = 0; i < pairing->n_events; i++)
        free(pairing->cgroups[i]);
    free(pairing->cgroups);
    *pairing = (struct pairing){0};
}

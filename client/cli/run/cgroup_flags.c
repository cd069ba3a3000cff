/* SPDX-License-Identifier: MIT */
#include "client/cli/run/cgroup_flags.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

/* Only the broker can parse an event list, and knows how many events a wildcard matches. */
static int events_count(struct pmuc_conn *conn, const char *events, size_t length, size_t *count)
{
    char *start = exit_if_null(strndup(events, length));
    struct pmuc_snapshot *encodings;
    struct pmuc_encoding encoding;
    int result = print_if_failed(pmuc_encode(conn, start, &encodings));

    *count = 0;
    for (size_t i = 0; result == 0 && pmuc_snapshot_encoding(encodings, i, &encoding) == 1; i++)
        *count = (size_t)encoding.event + 1;
    pmuc_snapshot_free(encodings);
    free(start);
    return result;
}

static char *name_copy(const char *name, size_t length)
{
    return length ? exit_if_null(strndup(name, length)) : NULL;
}

/* Assigns cgroups to the events up to `n_events`, from -G flags with no -e between them. */
static int cgroup_flags_extend(struct cgroup_flags *flags, size_t n_events,
                               const struct flag_use *uses, size_t n_uses)
{
    const char *default_name = n_uses == 1 && !strchr(uses->value, ',') ? uses->value : "";

    for (size_t i = 0; i < n_uses; i++) {
        const char *name = uses[i].value;
        size_t length;

        do {
            length = strcspn(name, ",");
            if (flags->n_events >= n_events)
                return fail_with(-EINVAL,
                                 "-G %s names more cgroups than there are events before it; to "
                                 "count every event in each, use --for-each-cgroup",
                                 uses[i].value);
            ARRAY_APPEND(flags->cgroups, flags->n_events, name_copy(name, length));
            name += length;
        } while (*name++);
    }
    while (flags->n_events < n_events)
        ARRAY_APPEND(flags->cgroups, flags->n_events,
                     name_copy(default_name, strlen(default_name)));
    return 0;
}

int cgroup_flags_make(struct cgroup_flags *flags, struct pmuc_conn *conn, const char *events,
                      const struct flag_uses *uses)
{
    int result = 0;

    *flags = (struct cgroup_flags){0};
    for (size_t first = 0, end = 0; first < uses->count && result == 0; first = end) {
        size_t offset = uses->items[first].offset;
        size_t n_events;

        while (end < uses->count && uses->items[end].offset == offset)
            end++;
        /* Without -e the offset is 0, and -G applies to all the default events. */
        result = events_count(conn, events, offset ? offset : strlen(events), &n_events);
        if (result == 0)
            result = cgroup_flags_extend(flags, n_events, &uses->items[first], end - first);
    }
    return result;
}

const char *cgroup_flags_find(const struct cgroup_flags *flags, uint32_t event)
{
    return event < flags->n_events ? flags->cgroups[event] : NULL;
}

void cgroup_flags_clear(struct cgroup_flags *flags)
{
    for (size_t i = 0; i < flags->n_events; i++)
        free(flags->cgroups[i]);
    free(flags->cgroups);
    *flags = (struct cgroup_flags){0};
}

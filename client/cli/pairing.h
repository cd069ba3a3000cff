/* SPDX-License-Identifier: MIT */
/* Pairs the names that -G gives with the events that come before them, as perf does. */
#pragma once

#include "client/cli/flags.h"
#include "pmuclient.h"

/* All zero gives no event a cgroup. */
struct pairing {
    char **cgroups; /* by the event's place in the list; NULL for one that has none */
    size_t n_events;
};

/* `marks` are the -G flags, placed in `events`. Call pairing_clear() whatever the result. */
int pairing_make(struct pairing *pairing, struct pmuc_conn *conn, const char *events,
                 const struct flag_marks *marks);

/* NULL if that event counts everything. */
const char *pairing_find(const struct pairing *pairing, uint32_t event);

void pairing_clear(struct pairing *pairing);

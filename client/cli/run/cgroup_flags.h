/* SPDX-License-Identifier: MIT */
/* Pairs the names that -G gives with the events that come before them, as perf does. */
#pragma once

#include "client/cli/common/flags.h"
#include "pmuclient.h"

struct cgroup_flags {
    char **cgroups; /* by the event's index in the list; NULL for an event without a cgroup */
    size_t n_events;
};

/* `uses` are the -G flags. Call cgroup_flags_clear() whatever the result. */
int cgroup_flags_make(struct cgroup_flags *flags, struct pmuc_conn *conn, const char *events,
                      const struct flag_uses *uses);

/* Returns the event's cgroup, or NULL if -G gives it none. */
const char *cgroup_flags_find(const struct cgroup_flags *flags, uint32_t event);

void cgroup_flags_clear(struct cgroup_flags *flags);

/* SPDX-License-Identifier: MIT */
/* Pairs the names that -G gives with the events that come before them, as perf does. */
#pragma once

#include "client/cli/common/flags.h"
#include "pmuclient.h"

/* All zero gives no event a cgroup. */
struct cgroup_flags {
    char **cgroups; /* by the event's place in the list; NULL for one that has none */
    size_t n_events;
};

/* `marks` are the -G flags, placed in `events`. Call pairing_clear() whatever the result. */
int cgroup_flags_make(struct cgroup_flags *flags, struct pmuc_conn *conn, const char *events,
                      const struct flag_uses *uses);

/* NULL if that event counts everything. */
const char *cgroup_flags_find(const struct cgroup_flags *flags, uint32_t event);

void cgroup_flags_clear(struct cgroup_flags *flags);

/* SPDX-License-Identifier: MIT */
/* Resolves and lists the names in perf's tables. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/listing.h"
#include "daemon/events/term_list.h"

/*
 * Adds a part for each PMU that has the event `name` and matches `pmu`, which may be NULL. `terms`
 * change the event's own. Returns -ENOENT with no message if there is no such PMU or event.
 */
int vendor_resolve(struct event *event, const char *pmu, const char *name,
                   const struct term_list *terms, const struct catalog *catalog,
                   struct errmsg *errmsg);
void vendor_list(struct listing *listing, const struct tables *tables,
                 const struct catalog *catalog);

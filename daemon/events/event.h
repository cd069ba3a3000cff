/* SPDX-License-Identifier: MIT */
/* Building one event: its parts, its unit and its name. */
#pragma once

#include "daemon/events/event_list.h"

/* For a sentence about a name that needs a core PMU. */
#define EVENT_NO_CORE_PMU "this machine has no hardware PMU (it looks like a VM)"

void event_clear(struct event *event);

int event_add_part(struct event *event, const struct source *source, struct encoding encoding,
                   struct errmsg *errmsg);

/* Adds a hardware, cache or raw encoding for one core PMU, bound to it if the machine has more. */
int event_add_core_part(struct event *event, const struct catalog *catalog,
                        const struct source *core, struct encoding encoding, struct errmsg *errmsg);

/* Adds a software encoding, or a hardware, cache or raw one for each core PMU. */
int event_add_generic(struct event *event, const struct catalog *catalog, struct encoding encoding,
                      struct errmsg *errmsg);

/* Parts are summed, so each must give the same unit and scale. */
int event_set_unit(struct event *event, const char *unit, double scale, struct errmsg *errmsg);
int event_rename(struct event *event, const char *name, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* The names of perf's vendor tables that libpfm4 lacks, or takes to mean something else. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/listing.h"

/* `name` has no modifiers. -ENOENT, with no sentence: this model has no such event here. */
int vendor_resolve(struct event *event, const char *name, const struct catalog *catalog,
                   struct errmsg *errmsg);
void vendor_list(struct listing *listing, const struct catalog *catalog);

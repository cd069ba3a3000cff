/* SPDX-License-Identifier: MIT */
/* The names in perf's vendor tables that libpfm4 lacks or encodes differently. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/listing.h"

/* `name` has no modifiers. Returns -ENOENT with no message if this CPU model has no such row. */
int vendor_resolve(struct event *event, const char *name, const struct catalog *catalog,
                   struct errmsg *errmsg);
void vendor_list(struct listing *listing, const struct catalog *catalog);

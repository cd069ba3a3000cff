/* SPDX-License-Identifier: MIT */
/* Lists every event name that a machine knows, for `pmuctl list`. */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/events/listing.h"

/* An unreadable tracefs is an error only if the listing wants nothing but tracepoints. Having
 * offered nothing, this may return -EINPROGRESS as catalog_tables() does. */
int inventory_list(struct listing *listing, const struct catalog *catalog, struct errmsg *errmsg);

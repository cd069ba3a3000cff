/* SPDX-License-Identifier: MIT */
/* Every name that a machine's events go by. */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/events/listing.h"

/* Offers them kind by kind. An unreadable tracefs is an error only if nothing else is wanted. */
int inventory_list(struct listing *listing, const struct catalog *catalog, struct errmsg *errmsg);

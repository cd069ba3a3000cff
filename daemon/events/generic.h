/* SPDX-License-Identifier: MIT */
/* The hardware, cache and software events that the kernel names alike on every machine. */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/events/listing.h"

bool generic_find(const char *name, struct encoding *encoding);
void generic_list(struct listing *listing, const struct catalog *catalog);

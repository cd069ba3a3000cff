/* SPDX-License-Identifier: MIT */
/* Event names from libpfm4. The first call that needs the library loads it. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/listing.h"
#include "daemon/events/suggestions.h"

/*
 * Resolves the part of `text` before the modifiers, and sets the event's `bare_length`. Returns
 * -ENOENT without a message if libpfm4 has no such event for this machine.
 */
int libpfm_resolve(struct event *event, const char *text, const struct catalog *catalog,
                   struct errmsg *errmsg);
void libpfm_suggest(struct suggestions *suggestions, const struct catalog *catalog);
void libpfm_list(struct listing *listing, const struct catalog *catalog);

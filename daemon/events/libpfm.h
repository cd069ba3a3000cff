/* SPDX-License-Identifier: MIT */
/* libpfm4's names. The library is started by the first call that needs it. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/events/listing.h"
#include "daemon/events/suggestions.h"

/*
 * Resolves `text` up to its modifiers, and sets the event's `bare_length`.
 * -ENOENT, with no sentence: libpfm4 has no such event for this machine.
 */
int libpfm_resolve(struct event *event, const char *text, const struct catalog *catalog,
                   struct errmsg *errmsg);
void libpfm_suggest(struct suggestions *suggestions, const struct catalog *catalog);
void libpfm_list(struct listing *listing, const struct catalog *catalog);

/* The model that libpfm4 takes this machine for, such as "skx"; "" if it does not know it. */
const char *libpfm_core_model(const struct catalog *catalog);

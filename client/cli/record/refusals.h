/* SPDX-License-Identifier: MIT */
/* What `perf record` has and `pmuctl record` lacks. Each refusal gives the command to run instead.
 */
#pragma once

#include "client/cli/common/lease_flags.h"

enum {
    REFUSED_FLAGS_MAX = 40
};

struct refusals {
    char *advice;                         /* the caller frees it */
    struct flag table[REFUSED_FLAGS_MAX]; /* for flags_parse() */
};

/* `words` are the arguments of `pmuctl record`. `socket` may be NULL. */
void refusals_init(struct refusals *refusals, char *const *words, const char *socket,
                   const struct lease_flags *lease);

/* Refuses the events of trace PMUs. `events` may be NULL. */
int refusals_check_events(const struct refusals *refusals, const char *events);

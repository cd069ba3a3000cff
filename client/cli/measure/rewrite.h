/* SPDX-License-Identifier: MIT */
/* The flags that change every event of a list, such as --all-user, applied to the events' text. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct rewrite {
    bool all_user, all_kernel;
    bool one_group;      /* --group */
    bool no_merge;       /* an event on several PMUs becomes one event for each */
    const char *cputype; /* a hybrid CPU's core events count only on the PMU cpu_CPUTYPE */
};

bool rewrite_is_asked(const struct rewrite *rewrite);

/* The caller frees both strings. */
struct rewritten {
    char *text;
    char *name;    /* the row's name, or NULL if the broker's will do */
    bool per_core; /* the term percore was turned off, so the caller must sum by core */
};

/*
 * Gets the event number `variant` among those that one event of the user's becomes, or returns
 * false past the last. `encodings` are that event's, one for each PMU.
 */
bool rewrite_event(const struct rewrite *rewrite, const struct pmuc_encoding *encodings, size_t n,
                   size_t variant, bool per_cpu, struct rewritten *out);

/* Tells whether the encoding is on the PMU of --cputype. */
bool rewrite_has_cputype(const struct rewrite *rewrite, const struct pmuc_encoding *encoding);

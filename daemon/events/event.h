/* SPDX-License-Identifier: MIT */
/* Building one event: its parts, its unit and its name. */
#pragma once

#include "daemon/base/encoding.h"
#include "daemon/events/catalog.h"
#include "daemon/events/syntax.h"

/* An event's encoding on one PMU. */
struct event_part {
    struct encoding encoding;
    const struct source *source; /* NULL: this machine has no PMU for it */

    /* What a lease has found out. */
    bool is_counted;
    bool needs_no_guests; /* the driver took it only with EXCLUDE_GUEST added */
};

struct event {
    char *name; /* for its row: name=, else the text as typed, plus its group's modifiers */
    char *text; /* parses to this same event by itself */
    char *unit; /* "" for a plain count; "msec", with a scale of 1e-6, for the two clocks */
    double scale;
    unsigned group;       /* from 0; a group's events are adjacent, and a lone event is a group */
    bool pinned;          /* :D on any event of its group */
    bool has_levels;      /* the text chose privilege levels (u, k or h) */
    bool raw;             /* given by number (rNNN or terms) rather than by name */
    bool wants_precision; /* :P */
    bool samples_group;   /* :S */
    bool per_core;        /* the term percore */
    bool names_pmu;       /* otherwise a core event is meant for every core type */
    size_t n_parts;       /* at least 1; more for each core type or uncore box, to be summed */
    struct event_part *parts;
    size_t bare_length; /* of `text` without its modifiers */
    bool renamed;       /* by name= */
};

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

/* SPDX-License-Identifier: MIT */
/* An event list as a user types it, resolved to encodings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/encoding.h"
#include "daemon/base/errmsg.h"
#include "daemon/events/catalog.h"

enum {
    EVENT_LIST_MAX = 1024,   /* events in a list */
    EVENT_GROUP_MAX = 32,    /* events in a {} group */
    EVENT_NAME_MAX = 512,    /* bytes in one event's text */
    EVENT_PATTERNS_MAX = 32, /* tracepoint patterns in a list */
};

/* What makes a name a shell pattern. */
#define EVENT_WILDCARDS "*?["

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

struct event_list {
    struct event *events;
    size_t n_events;
    unsigned n_groups;
    bool awaits_pmu; /* after a failure: the name may be of a PMU whose driver is not loaded yet */
};

/* No exclude bit is set unless the text or the PMU asks. On failure `list` is empty. */
int event_list_parse(struct event_list *list, const char *text, const struct catalog *catalog,
                     struct errmsg *errmsg);
void event_list_clear(struct event_list *list);

/*
 * Limits an event to user mode, and shows that in its name as perf does ("cycles:u", "cpu/.../u").
 * -EINVAL if its text asks for another level; -E2BIG if that takes it past EVENT_NAME_MAX.
 */
int event_narrow_to_user(struct event *event);

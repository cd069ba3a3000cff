/* SPDX-License-Identifier: MIT */
/* One resolved event, and the functions that build it. */
#pragma once

#include "daemon/base/encoding.h"
#include "daemon/events/catalog.h"
#include "daemon/events/syntax.h"

/* An event's encoding on one PMU. */
struct event_part {
    struct encoding encoding;
    const struct source *source; /* NULL if this machine has no PMU for the event */

    /* The lease sets these two after it has tried to open the event. */
    bool is_counted;
    bool needs_no_guests; /* the driver accepted the event only with EXCLUDE_GUEST */
};

enum call_graph {
    CALL_GRAPH_UNSET,
    CALL_GRAPH_NONE,
    CALL_GRAPH_FP,
    CALL_GRAPH_DWARF,
    CALL_GRAPH_LBR,
};

/* The terms that say how to sample an event. A counting lease ignores them. 0 means not given. */
struct sampling_terms {
    uint64_t period, frequency; /* at most one is set */
    enum call_graph call_graph;
    uint64_t stack_size, max_stack;
};

struct event {
    char *name; /* the row's name: the name= term, or the typed text with its group's modifiers */
    char *text; /* a text that gives this same event when it is parsed alone */
    char *unit; /* "" for a plain count; "msec", with a scale of 1e-6, for the two clocks */
    double scale;
    unsigned group;       /* from 0; a group's events are adjacent; a lone event is a group */
    bool pinned;          /* some event of the group has :D */
    bool has_levels;      /* the text has a modifier u, k or h */
    bool raw;             /* given by number (rNNN or terms) rather than by name */
    bool wants_precision; /* the text has :P */
    bool samples_group;   /* the text has :S */
    bool is_weak;         /* the text, or its group, has :W */
    bool per_core;        /* the text has the term percore */
    bool names_pmu;       /* if false, a core event is meant for every core type */
    size_t n_parts;       /* at least 1; an event has a part for each core type or uncore box */
    struct event_part *parts;
    size_t bare_length; /* the length of `text` without its modifiers */
    bool renamed;       /* the text has a name= term */
    struct sampling_terms sampling;
};

/* This is part of the messages about names that need a core PMU. */
#define EVENT_NO_CORE_PMU "this machine has no hardware PMU (it looks like a VM)"

void event_clear(struct event *event);

int event_add_part(struct event *event, const struct source *source, struct encoding encoding,
                   struct errmsg *errmsg);

/* Adds one part for a software encoding, or a part on each core PMU for any other. */
int event_add_generic(struct event *event, const struct catalog *catalog, struct encoding encoding,
                      struct errmsg *errmsg);

/* An event's parts are summed, so this fails if a part differs in unit or scale. */
int event_set_unit(struct event *event, const char *unit, double scale, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* Parses an event list in perf's syntax, and resolves each event to its encodings. */
#pragma once

#include "daemon/events/event.h"

struct event_list {
    struct event *events;
    size_t n_events;
    unsigned n_groups;
    bool awaits_pmu; /* the parse failed on a name that a driver or the tables may provide */
};

/* Sets no exclude bit unless the text or the PMU requires it. On failure `list` is empty. */
int event_list_parse(struct event_list *list, const char *text, const struct catalog *catalog,
                     struct errmsg *errmsg);

/* This is the same, but allows EVENT_ENCODE_MAX events, so that "*:*" fits. */
int event_list_parse_long(struct event_list *list, const char *text, const struct catalog *catalog,
                          struct errmsg *errmsg);

/* Returns -EINPROGRESS if a parse would, as catalog_tables() does, and otherwise 0. */
int event_list_await_tables(const char *text, const struct catalog *catalog, struct errmsg *errmsg);
void event_list_clear(struct event_list *list);

/*
 * Limits an event to user mode, and shows that in its name as perf does ("cycles:u", "cpu/.../u").
 * Returns -EINVAL if the text asks for another level, or -E2BIG if it gets too long.
 */
int event_narrow_to_user(struct event *event);

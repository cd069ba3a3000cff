/* SPDX-License-Identifier: MIT */
/* Tracepoint events, of the form SYSTEM:NAME, which are looked up in tracefs. */
#pragma once

#include "daemon/events/event.h"

/* Returns the length of the SYSTEM:NAME that `text` starts with, or 0. */
size_t tracepoint_match(const char *text);

/* `name` is exactly SYSTEM:NAME, with no modifiers. */
int tracepoint_resolve(struct event *event, const char *name, const struct catalog *catalog,
                       struct errmsg *errmsg);

/*
 * Appends the nearest tracepoints to a message. tracepoint_resolve() does not do so itself, because
 * this reads directories and most of its misses turn out to be libpfm4's EVENT:UMASK.
 */
void tracepoint_suggest(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* Like tracepoint_match(), but the SYSTEM:NAME must contain a wildcard. */
size_t tracepoint_match_pattern(const char *text);

/* This holds every SYSTEM:NAME in tracefs, sorted. A zeroed struct is an empty list. */
struct tracepoints {
    char **names;
    size_t count;
};

/* Leaves `all` empty on failure. */
int tracepoints_load(struct tracepoints *all, const struct catalog *catalog, struct errmsg *errmsg);
void tracepoints_clear(struct tracepoints *all);

/* What tracefs says about the layout of a tracepoint's samples. All of it fits in one packet. */
struct tracepoint_files {
    char name[EVENT_NAME_MAX + 1]; /* SYSTEM:NAME */
    char format[48 << 10], header_page[2048], header_event[2048];
};

/* The event's text must start with its SYSTEM:NAME. */
int tracepoint_read_files(struct tracepoint_files *files, const struct event *event,
                          const struct catalog *catalog, struct errmsg *errmsg);

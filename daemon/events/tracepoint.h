/* SPDX-License-Identifier: MIT */
/* Events of the form SYSTEM:NAME, looked up in tracefs. */
#pragma once

#include "daemon/events/event.h"

/* The length of the SYSTEM:NAME that `text` starts with, or 0. */
size_t tracepoint_match(const char *text);

/* `name` must match whole. */
int tracepoint_resolve(struct event *event, const char *name, const struct catalog *catalog,
                       struct errmsg *errmsg);

/*
 * Appends the nearest names to a sentence. Apart, as it reads directories, and most misses are
 * libpfm4's names.
 */
void tracepoint_suggest(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* The length of the SYSTEM:NAME with a wildcard in it that `text` starts with, or 0. */
size_t tracepoint_match_pattern(const char *text);

/* Every SYSTEM:NAME in tracefs, sorted. All zero is empty. */
struct tracepoints {
    char **names;
    size_t count;
};

/* Leaves `all` empty on failure. */
int tracepoints_load(struct tracepoints *all, const struct catalog *catalog, struct errmsg *errmsg);
void tracepoints_clear(struct tracepoints *all);

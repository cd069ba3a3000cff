/* SPDX-License-Identifier: MIT */
/* The PMUs that a machine has, with their terms and named events, as sysfs describes them. */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/events/source.h"

struct catalog;

/* A name of the site's own for one event. */
struct event_alias {
    char *name;
    char *text;
    char *origin; /* "FILE:LINE", for messages */
};

/* An empty catalog for a made-up machine: no tracefs, and libpfm4's generic names only. */
int catalog_new(struct catalog **catalog);

/* Reads the PMUs under `sysfs` (as "/sys"). Tracepoints are looked up there when asked for. */
int catalog_load(struct catalog **catalog, const char *sysfs, struct errmsg *errmsg);
void catalog_free(struct catalog *catalog);

/* Reads every PMU's CPU list and rotation again. Does nothing for a made-up machine. */
void catalog_refresh(struct catalog *catalog);

/* The same, after reading which PMUs there are now, and their terms and events. */
int catalog_rescan(struct catalog *catalog);

/* Takes a PMU off the list. Its struct stays, marked `is_gone`. */
void catalog_remove_source(struct catalog *catalog, const char *name);

/* The CPU in an uncore PMU's `cpus` whose counters also count for `cpu`; -1 if there is none. */
int catalog_find_reader(struct catalog *catalog, const struct source *source, int cpu);

/* `cpus` may be NULL. */
int catalog_add_source(struct catalog *catalog, const char *name, uint32_t type,
                       enum source_kind kind, const struct cpuset *cpus, struct source **source);

/* Replaces the site's aliases, which are borrowed until the next call. */
void catalog_set_aliases(struct catalog *catalog, const struct event_alias *aliases, size_t n);

/* NULL past the last, or if there is none of that name in any letter case. */
const struct event_alias *catalog_alias_at(const struct catalog *catalog, size_t index);
const struct event_alias *catalog_find_alias(const struct catalog *catalog, const char *name);

size_t catalog_size(const struct catalog *catalog);
const struct source *catalog_at(const struct catalog *catalog, size_t index);
const struct source *catalog_find(const struct catalog *catalog, const char *name);

/* How many PMUs are of this kind, and the first of them or NULL. */
size_t catalog_count_kind(const struct catalog *catalog, enum source_kind kind);
const struct source *catalog_find_kind(const struct catalog *catalog, enum source_kind kind);

/* Where it was loaded from; NULL for a made-up machine. */
const char *catalog_sysfs(const struct catalog *catalog);

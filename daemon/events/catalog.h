/* SPDX-License-Identifier: MIT */
/*
 * This directory turns event names, in perf's syntax, into encodings. It reads sysfs and tracefs
 * but opens no event. event_list.h parses a list, and inventory.h lists the known names. Both use
 * the catalog declared here, which holds a machine's PMUs and the configured aliases.
 */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/events/source.h"
#include "daemon/events/table_files.h"

struct catalog;

/* A name for one event, from the configuration's [aliases] section. */
struct event_alias {
    char *name;
    char *text;
    char *origin; /* "FILE:LINE", for messages */
};

/* Makes a catalog for a simulated machine, which has no tracefs and no libpfm4 CPU model. */
int catalog_new(struct catalog **catalog);

/* Reads the PMUs under `sysfs`, normally "/sys". Tracepoints are looked up later, on demand. */
int catalog_load(struct catalog **catalog, const char *sysfs, struct errmsg *errmsg);
void catalog_free(struct catalog *catalog);

/* Rereads each PMU's CPU list and multiplexing interval, unless the machine is simulated. */
void catalog_refresh(struct catalog *catalog);

/* Records a PMU's new multiplexing interval, in nanoseconds. An unlisted PMU is ignored. */
void catalog_set_rotation(struct catalog *catalog, const struct source *source, uint64_t rotation);

/* Rereads which PMUs exist, with their terms and events, and then refreshes the catalog. */
int catalog_rescan(struct catalog *catalog);

/* Unlists a PMU and sets its `is_gone`. The struct stays valid, since leases may point to it. */
void catalog_remove_source(struct catalog *catalog, const char *name);

/* Returns the CPU in an uncore PMU's cpumask whose counters cover `cpu`, or -1. */
int catalog_find_reader(struct catalog *catalog, const struct source *source, int cpu);

/* `cpus` is NULL for a PMU that serves every CPU. `source` may be NULL. */
int catalog_add_source(struct catalog *catalog, const char *name, uint32_t type,
                       enum source_kind kind, const struct cpuset *cpus, struct source **source);

/* Replaces the configured aliases. The catalog borrows the array until the next call. */
void catalog_set_aliases(struct catalog *catalog, const struct event_alias *aliases, size_t n);

/* These return NULL past the last alias, or if no alias has that name in any letter case. */
const struct event_alias *catalog_alias_at(const struct catalog *catalog, size_t index);
const struct event_alias *catalog_find_alias(const struct catalog *catalog, const char *name);

size_t catalog_size(const struct catalog *catalog);
const struct source *catalog_at(const struct catalog *catalog, size_t index);
const struct source *catalog_find(const struct catalog *catalog, const char *name);

/* These return the number of PMUs of one kind, and the first such PMU or NULL. */
size_t catalog_count_kind(const struct catalog *catalog, enum source_kind kind);
const struct source *catalog_find_kind(const struct catalog *catalog, enum source_kind kind);

/* Returns the path that the catalog was loaded from, or NULL for a simulated machine. */
const char *catalog_sysfs(const struct catalog *catalog);

/*
 * Gives this machine's tables, which are empty if none is installed. They are valid until the event
 * loop's turn ends. Before the loop runs, the first call reads them. On the loop it starts a thread
 * instead, and the result is -EINPROGRESS until that has finished. A request handler that returns
 * -EINPROGRESS, having changed nothing, is called again then. So is standing_follow_drivers().
 */
int catalog_tables(const struct catalog *catalog, const struct tables **tables,
                   struct errmsg *errmsg);

/* This is like catalog_tables(), but the uncore events may be missing. */
int catalog_core_tables(const struct catalog *catalog, const struct tables **tables,
                        struct errmsg *errmsg);

/* Returns the tables that have been read so far, or NULL. */
const struct tables *catalog_peek_tables(const struct catalog *catalog);

/* Says where the tables are. The catalog borrows `search`. Without one it has empty tables. */
void catalog_set_table_search(struct catalog *catalog, const struct table_search *search);

/* Returns the CPU model that the broker was told to assume, or NULL. */
const char *catalog_forced_cpuid(const struct catalog *catalog);

/* `start` begins a tables_read() that ends in catalog_replace_tables(), or returns false. */
struct table_reader {
    bool (*start)(struct table_reader *reader, const struct table_search *search, bool whole);
};

void catalog_set_table_reader(struct catalog *catalog, struct table_reader *reader);

/* Takes over `tables`, and logs any damage to them. */
void catalog_replace_tables(struct catalog *catalog, const struct tables *tables);

/* SPDX-License-Identifier: MIT */
/*
 * Every metric that this broker knows. The site's own come first, from [metrics]. The vendor's
 * follow, from perf's tables, which are read only when a name is not the site's.
 */
#pragma once

#include "daemon/events/catalog.h"
#include "daemon/events/listing.h"

/* What metrics are defined and compiled for. */
struct metric_site {
    const struct catalog *catalog;
    const struct event_alias *keys; /* the lines of [metrics] */
    size_t n_keys;
    unsigned n_cpus; /* online */
};

/* An index is valid until the event loop's turn ends, as the tables are. */
struct metric_index {
    const struct catalog *catalog;
    struct table_metric *own;
    size_t n_own;
    const struct tables *tables; /* NULL until metric_index_load() */
    size_t n_builtin;
};

/* -EINVAL: a key such as NAME.unit has no metric NAME. Call metric_index_clear() in every case. */
int metric_index_init(struct metric_index *index, const struct metric_site *site,
                      struct errmsg *errmsg);
void metric_index_clear(struct metric_index *index);

/* Adds the vendor's metrics. This has the errors of catalog_tables(). */
int metric_index_load(struct metric_index *index, struct errmsg *errmsg);

/* Returns NULL past the last metric. */
const struct table_metric *metric_index_at(const struct metric_index *index, size_t position);

/* Returns the site's metric of that name, or NULL. */
const struct table_metric *metric_index_find_own(const struct metric_index *index,
                                                 const char *name);

/* Returns the core type that a metric is for on a hybrid CPU, or else "". */
const char *metric_core_type(const struct table_metric *metric);

bool metric_is_in_group(const struct table_metric *metric, const char *group);

/* Offers the names of the metrics and of their groups. */
int metric_list(struct listing *listing, const struct metric_site *site, struct errmsg *errmsg);

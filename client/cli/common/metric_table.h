/* SPDX-License-Identifier: MIT */
/* Sorts a lease's rows by CPU, thread and cgroup, since a metric has one value for each. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

/* Each section has one row for each of the metrics' events, in order. The strings are borrowed. */
struct metric_table {
    struct pmuc_count *rows;
    size_t n_events, n_sections;
};

/* The metrics' `n_events` events are the last of the rows' events. */
struct metric_table metric_table_make(const struct pmuc_count *rows, size_t n_rows,
                                      size_t n_events);
void metric_table_clear(struct metric_table *table);

static inline struct pmuc_count *metric_table_section(const struct metric_table *table,
                                                      size_t index)
{
    return table->rows + index * table->n_events;
}

/* Returns the index of the section that `row` belongs in, or `n_sections`. `guess` is tried first.
 */
size_t metric_table_find(const struct metric_table *table, const struct pmuc_count *row,
                         size_t guess);

/* Returns false for a CPU that can have no value, as one that an uncore PMU does not count on. */
bool metric_value_belongs(const struct pmuc_metric_value *value, const struct pmuc_count *section);

/* SPDX-License-Identifier: MIT */
/*
 * Exports the metrics of standing leases. Prometheus cannot take the rate of a ratio, so each
 * metric is given both since the grant and since the last scrape.
 */
#pragma once

#include "client/cli/common/metric_table.h"
#include "client/cli/export/exposition.h"

/* What one scrape read of one lease. Only the figures of the rows are valid, not their strings. */
struct lease_reading {
    uint64_t id, read_ns;
    struct metric_table table;
};

struct lease_readings {
    struct lease_reading *items;
    size_t count;
};

struct metric_series {
    struct lease_readings last, current;
};

/* `rows` are from pmuc_read_all(). Returns 0, or the error of a library call. */
int metric_series_expose(struct metric_series *series, struct pmuc_conn *conn,
                         const struct pmuc_lease_info *lease, const struct pmuc_snapshot *rows,
                         struct exposition *exposition);

/* Does the same with metrics that the caller has fetched. */
int metric_series_add(struct metric_series *series, const struct pmuc_snapshot *metrics,
                      const struct pmuc_lease_info *lease, const struct pmuc_snapshot *rows,
                      struct exposition *exposition);

/* Ends a scrape, whose readings become the last ones. */
void metric_series_advance(struct metric_series *series);
void metric_series_clear(struct metric_series *series);

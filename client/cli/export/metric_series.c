/* SPDX-License-Identifier: MIT */
#include "client/cli/export/metric_series.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "client/cli/common/signals.h"
#include "proto/deadline.h"

/* The metrics of one lease, over one span of time. */
struct span {
    const struct pmuc_snapshot *metrics;
    const char *lease, *since;
    uint64_t length_ns;
    struct exposition *exposition;
};

static int span_expose(const struct span *span, const struct pmuc_count *rows)
{
    const double seconds[PMUC_TIMES] = {(double)span->length_ns / 1e9, NAN, NAN};
    struct pmuc_metric_value value;
    struct pmuc_metric metric;
    int result = 0;

    for (size_t m = 0; result == 0 && pmuc_snapshot_metric(span->metrics, m, &metric) > 0; m++) {
        result = pmuc_evaluate(span->metrics, m, rows, metric.n_events, seconds, &value);
        if (result < 0 || !metric_value_belongs(&value, rows))
            continue;

        char *labels = labels_add_place(LABELS({"lease", span->lease}, {"metric", metric.name},
                                               {"pmu", metric.pmu}, {"unit", metric.unit},
                                               {"since", span->since}),
                                        rows);
        if (!isnan(value.value)) {
            exposition_add_real(span->exposition, FAMILY_METRIC, labels, value.value);
            exposition_add_real(span->exposition, FAMILY_METRIC_ERROR, labels, value.error);
        }
        comma_append(&labels, "status=\"%s\"", pmuc_status_name(value.status));
        exposition_add_count(span->exposition, FAMILY_METRIC_STATUS, labels, 1);
        free(labels);
    }
    return result;
}

/* A cgroup that the last scrape did not see has counted only since then. */
static int span_expose_interval(const struct span *span, const struct metric_table *now,
                                size_t index, const struct metric_table *before)
{
    const struct pmuc_count *later = metric_table_section(now, index);
    const size_t earlier = metric_table_find(before, later, index);
    struct pmuc_count *rows = exit_if_null(calloc(now->n_events, sizeof *rows));
    bool is_later = true;

    for (size_t e = 0; is_later && e < now->n_events; e++) {
        if (earlier == before->n_sections)
            rows[e] = later[e];
        else
            is_later =
                pmuc_interval(&metric_table_section(before, earlier)[e], &later[e], &rows[e]) == 0;
    }

    const int result = is_later ? span_expose(span, rows) : 0;
    free(rows);
    return result;
}

static struct metric_table snapshot_make_table(const struct pmuc_snapshot *snapshot,
                                               size_t n_events)
{
    struct pmuc_count row, *rows = NULL;
    size_t n_rows = 0;

    /* The row that sums the removed cgroups is left out, as it is for events. */
    for (size_t r = 0; pmuc_snapshot_count(snapshot, r, &row) > 0; r++)
        if (row.cgroup_id != PMUC_CGROUPS_REMOVED)
            ARRAY_APPEND(rows, n_rows, row);

    const struct metric_table table = metric_table_make(rows, n_rows, n_events);
    free(rows);
    return table;
}

/* A reload between two requests can give the lease other metrics than its rows are for. */
static bool list_ends_with(const char *list, const char *end)
{
    return strlen(list) >= strlen(end) && strcmp(list + strlen(list) - strlen(end), end) == 0;
}

int metric_series_add(struct metric_series *series, const struct pmuc_snapshot *metrics,
                      const struct pmuc_lease_info *lease, const struct pmuc_snapshot *rows,
                      struct exposition *exposition)
{
    struct lease_reading now = {.id = lease->id, .read_ns = monotonic_ns()};
    const struct lease_reading *before = NULL;
    struct pmuc_metric first;
    int result = 0;

    if (pmuc_snapshot_metric(metrics, 0, &first) > 0 && list_ends_with(lease->events, first.events))
        now.table = snapshot_make_table(rows, first.n_events);
    for (size_t i = 0; i < series->last.count; i++)
        if (series->last.items[i].id == now.id &&
            series->last.items[i].table.n_events == now.table.n_events)
            before = &series->last.items[i];

    const struct span total = {metrics, lease->label, "grant", lease->age_ns, exposition};
    const struct span interval = {metrics, lease->label, "scrape",
                                  before ? now.read_ns - before->read_ns : 0, exposition};
    for (size_t s = 0; result == 0 && s < now.table.n_sections; s++) {
        result = span_expose(&total, metric_table_section(&now.table, s));
        if (result == 0 && before)
            result = span_expose_interval(&interval, &now.table, s, &before->table);
    }
    ARRAY_APPEND(series->current.items, series->current.count, now);
    return result;
}

int metric_series_expose(struct metric_series *series, struct pmuc_conn *conn,
                         const struct pmuc_lease_info *lease, const struct pmuc_snapshot *rows,
                         struct exposition *exposition)
{
    struct pmuc_snapshot *metrics;
    int result = pmuc_get_metrics(conn, lease->label, PMUC_METRIC_STANDING, &metrics);

    /* The events are still worth exporting if the lease needs a reload. */
    if (result < 0)
        return result == -ESTALE ? 0 : result;
    result = metric_series_add(series, metrics, lease, rows, exposition);
    pmuc_snapshot_free(metrics);
    return result;
}

void metric_series_advance(struct metric_series *series)
{
    for (size_t i = 0; i < series->last.count; i++)
        metric_table_clear(&series->last.items[i].table);
    free(series->last.items);
    *series = (struct metric_series){.last = series->current};
}

void metric_series_clear(struct metric_series *series)
{
    metric_series_advance(series);
    metric_series_advance(series);
}

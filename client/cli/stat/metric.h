/* SPDX-License-Identifier: MIT */
/* The figure that perf stat derives beside a count, such as instructions per cycle. */
#pragma once

#include "pmuclient.h"

struct metric {
    double value;
    const char *unit; /* "" if the row has no metric */
    int decimals;     /* as many as perf prints, except in JSON */
};

/* `rows` includes `row`, and was counted over `elapsed_ns`. Only exact and scaled rows are used. */
struct metric metric_derive(const struct pmuc_count *row, const struct pmuc_count *rows,
                            size_t n_rows, uint64_t elapsed_ns);

/*
 * Gives the ratio of `row` to another of `rows`, with its status and error, whatever their status.
 * The result's unit is "" if the event has no ratio, or if the other event is not among `rows`.
 */
struct metric metric_derive_ratio(const struct pmuc_count *row, const struct pmuc_count *rows,
                                  size_t n_rows, struct pmuc_metric_value *value);

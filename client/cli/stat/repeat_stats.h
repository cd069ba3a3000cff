/* SPDX-License-Identifier: MIT */
/* Accumulates the rows of the runs of `stat -r`, for their mean and its standard error. */
#pragma once

#include "pmuclient.h"

/* Welford's running mean and sum of squared deviations. */
struct running_mean {
    uint64_t count;
    double mean;
    double squares;
};

/* These return the mean's standard error, absolute or in percent. Both need two values, else 0. */
double running_mean_error(const struct running_mean *stats);
double running_mean_percent(const struct running_mean *stats);

/* The rows own their strings, because each run has new leases. */
struct repeat_stats {
    struct pmuc_count *rows;
    struct running_mean *values; /* the statistics of each row's value */
    size_t n_rows;
    struct running_mean elapsed_ns;
    uint64_t *runs_ns; /* the time elapsed in each run */
    size_t n_runs;
};

int repeat_stats_add(struct repeat_stats *repeat_stats, const struct pmuc_count *rows,
                     size_t n_rows, uint64_t elapsed_ns);

/* Turns the sums into means. A mean is exact only if every run was. */
void repeat_stats_average(struct repeat_stats *repeat_stats);

void repeat_stats_clear(struct repeat_stats *repeat_stats);

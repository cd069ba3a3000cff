/* SPDX-License-Identifier: MIT */
/* The tables of several runs, gathered for their mean. */
#pragma once

#include "pmuclient.h"

/* Welford's running mean and sum of squared deviations. All zero is empty. */
struct running_mean {
    uint64_t count;
    double mean;
    double squares;
};

/* The standard error of the mean, and that as a percentage of the mean. 0 below two values. */
double running_mean_error(const struct running_mean *stats);
double running_mean_percent(const struct running_mean *stats);

/* All zero is empty. The rows own their strings, and so outlive the leases. */
struct repeat_stats {
    struct pmuc_count *rows;
    struct running_mean *values; /* of each row's value */
    size_t n_rows;
    struct running_mean elapsed_ns;
};

int repeat_stats_add(struct repeat_stats *repeat_stats, const struct pmuc_count *rows,
                     size_t n_rows, uint64_t elapsed_ns);

/* Turns the sums into means. Each keeps its sum's status: exact only if every run was. */
void repeat_stats_average(struct repeat_stats *repeat_stats);

void repeat_stats_clear(struct repeat_stats *repeat_stats);

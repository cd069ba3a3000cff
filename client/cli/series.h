/* SPDX-License-Identifier: MIT */
/* The tables of several runs, gathered for their mean. */
#pragma once

#include "pmuclient.h"

/* Welford's running mean and sum of squared deviations. All zero is empty. */
struct scatter {
    uint64_t count;
    double mean;
    double squares;
};

void scatter_add(struct scatter *scatter, double value);

/* The standard error of the mean, and that as a percentage of the mean. 0 below two values. */
double scatter_error(const struct scatter *scatter);
double scatter_percent(const struct scatter *scatter);

/* All zero is empty. The rows own their strings, and so outlive the leases. */
struct series {
    struct pmuc_count *rows;
    struct scatter *scatters; /* of each row's value */
    size_t n_rows;
    struct scatter elapsed_ns;
};

int series_add(struct series *series, const struct pmuc_count *rows, size_t n_rows,
               uint64_t elapsed_ns);

/* Turns the sums into means. Each keeps its sum's status: exact only if every run was. */
void series_average(struct series *series);

void series_clear(struct series *series);

/* SPDX-License-Identifier: MIT */
/* The arithmetic of a row, which the broker and the library must agree on. */
#pragma once

#include "pmuclient.h"

/* Standard deviations in half of a 95% interval. */
#define COUNT_Z 1.96

static inline uint64_t saturating_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

/*
 * Works out `status` and `error` from the other figures. PMUC_NOT_SUPPORTED stays. Otherwise:
 * any lost time or gap is partial; else no missing time is exact; else no running time is
 * not-counted; else scaled. `error` is 0 for an exact count, and otherwise raised to
 * what `variance` calls for.
 */
void count_update_status(struct pmuc_count *count);

/* Adds the figures of `part` to `sum`, saturating, and judges the sum. */
void count_add(struct pmuc_count *sum, const struct pmuc_count *part);

/* The part of a row's squared error, as a variance, that later samples may yet take back. */
double count_unsettled_variance(const struct pmuc_count *count);

/* Sets `error` from `variance` and that much doubt. */
void count_set_error(struct pmuc_count *count, double unsettled);

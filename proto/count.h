/* SPDX-License-Identifier: MIT */
/* The status and error of a row, which the broker and the library must compute alike. */
#pragma once

#include "pmuclient.h"

/* A 95% interval reaches this many standard deviations to either side. */
#define COUNT_Z 1.96

static inline uint64_t saturating_add(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

/*
 * Derives `status` and `error` from the other figures. PMUC_NOT_SUPPORTED is kept. Otherwise a row
 * with lost time or a gap is partial, one that ran all the time is exact, one that never ran is
 * not-counted, and any other is scaled. `error` is at least what `variance` implies, or 0 if exact.
 */
void count_update_status(struct pmuc_count *count);

/* Adds the figures of `part` to `sum`, saturating, and updates the sum's status. */
void count_add(struct pmuc_count *sum, const struct pmuc_count *part);

/* Like count_add(), for finished rows: it allows for one that was not counted or not supported. */
void count_add_row(struct pmuc_count *sum, const struct pmuc_count *part);

/* Returns the variance that `error` holds beyond `variance`. Later readings may revise it. */
double count_unsettled_variance(const struct pmuc_count *count);

/* Sets `error` from the sum of `variance` and `unsettled`. */
void count_set_error(struct pmuc_count *count, double unsettled);

/* Returns how much a total has grown, or 0 if it has fallen. */
static inline uint64_t count_increase(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

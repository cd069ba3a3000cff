/* SPDX-License-Identifier: MIT */
/* The arithmetic of a row, which the broker and the library must agree on. */
#pragma once

#include "pmuclient.h"

/*
 * Works out `status` and `error` from the other figures. PMUC_NOT_SUPPORTED stays. Otherwise:
 * any lost time or gap is partial; else no missing time is exact; else no running time is
 * not-counted; else scaled. `error` is 1.96 standard deviations, and 0 for an exact count.
 */
void count_judge(struct pmuc_count *count);

/* Adds the figures of `part` to `sum`, saturating, and judges the sum. */
void count_add(struct pmuc_count *sum, const struct pmuc_count *part);

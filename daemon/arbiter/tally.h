/* SPDX-License-Identifier: MIT */
/*
 * One event's running total, estimated window by window.
 *
 * Time that was missed within a window is filled at that window's own rate. A window in which the
 * counter never ran is filled at the mean of the rates on either side of it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "pmuclient.h"

/* What a counter did since it was last looked at. */
struct window {
    uint64_t count;
    uint64_t running; /* nanoseconds in which it counted */
    uint64_t missed;  /* nanoseconds in which the target ran and it did not, to be estimated */
    uint64_t lost;    /* the same, but not to be estimated */
};

/* All zero is a fresh tally. */
struct tally {
    struct window total;
    uint64_t filled; /* the estimate for all missed time but that of `gap` and `sample` */
    double variance; /* of `filled` */

    uint64_t gap;         /* missed since the last sample */
    struct window sample; /* the windows since that gap, too short so far to give a rate */

    uint64_t n_samples;
    uint64_t last_count, last_running; /* the last sample's rate */
    double squares;                    /* the sum of each sample's rate squared times its length */
};

void tally_add(struct tally *tally, const struct window *window);

/* Fills in a row's figures, but not its strings, status or error. */
void tally_report(const struct tally *tally, struct pmuc_count *count);

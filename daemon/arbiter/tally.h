/* SPDX-License-Identifier: MIT */
/*
 * One event's running total, estimated slice by slice.
 *
 * Time that was missed within a slice is filled at that slice's own rate, and a gap between two
 * slices at the mean of theirs. While the kernel rotates, its own slices are too short to be read
 * one by one, and those between two reports are taken together.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/arbiter/spread.h"
#include "pmuclient.h"

/* What a counter did since it was last looked at. Times are nanoseconds in which the target ran. */
struct window {
    uint64_t count;
    uint64_t running;
    uint64_t missed;  /* to be estimated */
    uint64_t lost;    /* not to be estimated */
    uint32_t reasons; /* for `lost`: enum pmuc_gap */
    uint64_t cycle;   /* if the kernel rotated it, how long one turn of all the groups takes */
    bool blind;       /* what was missed may be unlike anything that was seen */
    bool traps; /* each event that is seen stops the target for a while, as a watchpoint's does */
};

struct stretch {
    uint64_t count, running, missed;
};

/* All zero is a fresh tally. */
struct tally {
    struct stretch total;
    uint64_t lost;
    uint32_t reasons;
    uint64_t filled; /* the estimate for all missed time but that of `gap` and `slice` */

    uint64_t gap;         /* missed since the last slice */
    struct stretch slice; /* since that gap */
    struct stretch last;  /* the slice before it */
    uint64_t cycle;       /* of `slice` */

    struct stretch sample; /* what `spread` has not been given yet */
    struct spread spread;
    uint64_t samples_with_events;
    uint64_t blind;
    double variance;
    bool traps;
};

void tally_add(struct tally *tally, const struct window *window);

/* Fills in a row's figures and its error, but not its strings or status. */
void tally_report(struct tally *tally, struct pmuc_count *count);

/* SPDX-License-Identifier: MIT */
/*
 * Scales one event's count for the time that it was not running, slice by slice.
 *
 * Time missed within a slice is filled at that slice's own rate. A gap between two slices is filled
 * at the mean of their rates. When the kernel rotates groups, each run is too short to read by
 * itself. All the runs between two reads then count as one slice, which spans at least one cycle of
 * the rotation.
 */
#pragma once

#include <stdbool.h>

#include "daemon/arbiter/variance.h"
#include "pmuclient.h"

/* What a counter did between two reads. Times are nanoseconds in which the target ran. */
struct window {
    uint64_t count;
    uint64_t running;
    uint64_t missed;  /* uncounted time that scaling makes up for */
    uint64_t lost;    /* uncounted time that makes the row partial */
    uint32_t reasons; /* why time was lost: enum pmuc_gap */
    uint64_t cycle;   /* how long the kernel takes to rotate through all groups, or 0 */
    bool blind;       /* the missed time may be unlike the counted time */
    bool traps;       /* each counted event stops the target briefly, as a watchpoint hit does */
};

struct span {
    uint64_t count, running, missed;
};

/* A zeroed struct is ready for use. */
struct estimate {
    struct span total;
    uint64_t lost;
    uint32_t reasons;
    uint64_t filled; /* the estimated count for all missed time before `gap` */

    uint64_t gap;      /* the time missed between `last` and `slice` */
    struct span slice; /* the current slice */
    struct span last;  /* the previous slice */
    uint64_t cycle;    /* the kernel's rotation cycle during `slice` */

    struct variance_model model;
    uint64_t samples_with_events;
    double longest_gap;
    uint64_t blind;
    double variance;
    bool traps;
};

void estimate_add(struct estimate *estimate, const struct window *window);

/* Fills in a row's figures and its error, but not its strings or status. */
void estimate_report(struct estimate *estimate, struct pmuc_count *count);

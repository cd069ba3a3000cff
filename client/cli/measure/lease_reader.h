/* SPDX-License-Identifier: MIT */
/* Reads one lease interval by interval, as the difference between two snapshots of its totals. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct lease_reader {
    struct pmuc_lease *handle;
    struct pmuc_snapshot *previous;
    struct pmuc_snapshot *latest;
    struct pmuc_snapshot *origin; /* a standing lease's totals at the start; may be `previous` */
    size_t cursor;                /* the row of `previous` at which the last cgroup was found */
    bool frozen;                  /* `latest` is final, and is not read again */
    bool ended;
    bool is_checkpoint;  /* `latest` is from a checkpoint, so the interval goes on */
    uint64_t revoked_ns; /* when the lease was revoked, or 0 */
    /* These apply once the broker has gone without sending final counts. */
    bool broker_is_gone;
    struct pmuc_count *cached; /* the library's cached rows, if there is no snapshot */
    size_t n_cached;
};

/*
 * Ends the current interval and starts the next. The strings of the previous interval's rows may be
 * freed. A checkpoint does not end the interval; if the broker then dies, its rows are reported.
 * Returns the library's error. After -ECONNRESET there are still rows, all partial.
 */
int lease_reader_read(struct lease_reader *reader, bool is_checkpoint);

/* Returns 1 with the row's counts in the interval, or 0 past the last. Ask for rows in order. */
int lease_reader_row(struct lease_reader *reader, size_t index, struct pmuc_count *row);

/* Returns a view of the last read in which the interval is the whole run. Do not release it. */
struct lease_reader lease_reader_totals(const struct lease_reader *reader);

void lease_reader_release(struct lease_reader *reader);

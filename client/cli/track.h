/* SPDX-License-Identifier: MIT */
/* One lease, read interval by interval. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct track {
    struct pmuc_lease *handle;
    struct pmuc_snapshot *previous;
    struct pmuc_snapshot *latest;
    size_t cursor; /* in `previous` */
    bool frozen;   /* `latest` is the last word */
    bool ended;
    bool is_preview;     /* `latest` has started no interval */
    uint64_t revoked_ns; /* when it stopped counting before its time; else 0 */
    /* Once the broker has gone, and left no final counts: */
    bool is_cut_off;
    struct pmuc_count *recalled; /* the library's rows, if there is no `previous` */
    size_t n_recalled;
};

/*
 * Starts a new interval where the last one ended. The rows of that one lose their strings.
 * Fails as the library does. After -ECONNRESET there are still rows, all partial.
 */
int track_read(struct track *track);

/* The same, but the interval goes on. If the broker then dies, these rows are what is left. */
int track_preview(struct track *track);

/* Reads now what the next track_read() is to give, for a lease that cannot be stopped. */
int track_freeze(struct track *track);

/* 1 with what the row counted in the interval, or 0 past the last. Ask for the rows in order. */
int track_row(struct track *track, size_t index, struct pmuc_count *row);

void track_release(struct track *track);

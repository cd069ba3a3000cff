/* SPDX-License-Identifier: MIT */
/* One lease, read interval by interval. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct lease_reader {
    struct pmuc_lease *handle;
    struct pmuc_snapshot *previous;
    struct pmuc_snapshot *latest;
    size_t cursor; /* in `previous` */
    bool frozen;   /* `latest` is the last word */
    bool ended;
    bool is_checkpoint;  /* `latest` has started no interval */
    uint64_t revoked_ns; /* when it stopped counting before its time; else 0 */
    /* Once the broker has gone, and left no final counts: */
    bool broker_is_gone;
    struct pmuc_count *cached; /* the library's rows, if there is no `previous` */
    size_t n_cached;
};

/*
 * Starts a new interval where the last one ended. The rows of that one lose their strings.
 * Fails as the library does. After -ECONNRESET there are still rows, all partial.
 */
int lease_reader_read(struct lease_reader *reader);

/* The same, but the interval goes on. If the broker then dies, these rows are what is left. */
int lease_reader_checkpoint(struct lease_reader *reader);

/* Reads now what the next track_read() is to give, for a lease that cannot be stopped. */
int lease_reader_freeze(struct lease_reader *reader);

/* 1 with what the row counted in the interval, or 0 past the last. Ask for the rows in order. */
int lease_reader_row(struct lease_reader *reader, size_t index, struct pmuc_count *row);

void lease_reader_release(struct lease_reader *reader);

/* SPDX-License-Identifier: MIT */
/* The leases of one run, one for each target and part of the event list, read as one table. */
#pragma once

#include "client/cli/split.h"

struct tally_lease {
    struct pmuc_lease *handle;
    size_t first_row;
    size_t n_rows;
    struct pmuc_count *latest;
    struct pmuc_count *previous;
    bool ended;
};

/* All zero is empty. */
struct tally {
    struct split split;
    struct tally_lease *leases;
    size_t n_leases;
    bool attached;  /* the one lease is a standing one */
    bool frozen;    /* and, since it cannot be stopped, its `latest` is the last word */
    bool sums_cpus; /* and has a row for each CPU, which the user did not ask for */

    /* After tally_read(): sums over the targets, in the user's order. */
    struct pmuc_count *rows;
    size_t n_rows;
};

/* Gets every lease or fails. Each is `request` with one of `pids`. */
int tally_reserve(struct tally *tally, struct pmuc_conn *conn, const struct pmuc_request *request,
                  const pid_t *pids, size_t n_pids);

/* Reads the standing lease `name` from now on, instead of leases of the run's own. */
int tally_attach(struct tally *tally, struct pmuc_conn *conn, const char *name, bool per_cpu);

/* Fills `rows` with what happened since the last read, or since the start. */
int tally_read(struct tally *tally);

/* Pauses every lease that has not ended. */
int tally_stop(struct tally *tally);

void tally_note_end(struct tally *tally, uint64_t lease);
bool tally_has_ended(const struct tally *tally);

/* Ends the leases. The rows' strings go with them. */
void tally_release(struct tally *tally);

/* SPDX-License-Identifier: MIT */
/* The leases of one run, one for each target and part of the event list, read as one table. */
#pragma once

#include "client/cli/selection.h"
#include "client/cli/sheet.h"
#include "client/cli/split.h"
#include "client/cli/track.h"

/* What a run counts. Any of it may be empty. */
struct tally_targets {
    const pid_t *pids; /* each gets leases of its own */
    size_t n_pids;
    struct flag_marks cgroups; /* the -G flags */
    const char *each_cgroup;   /* --for-each-cgroup's list */
};

struct tally_lease {
    struct track track;
    const struct split_part *part; /* NULL for a standing lease */
};

/* All zero is empty. */
struct tally {
    struct pairing pairing;
    struct selection selection;
    struct split split;
    struct tally_lease *leases;
    size_t n_leases;
    const char *standing; /* the name of the one lease, if it is a standing one */
    bool per_cpu;
    bool follows_pattern;
    bool was_revoked;
    uint64_t since_ns; /* the start of the interval */
    uint64_t ended_ns; /* when the last lease ended; else 0 */
    bool is_cut_off;   /* the broker has gone; reads go on, with partial rows */

    struct sheet sheet; /* after tally_read(): sums over the targets, in the user's order */
};

/* Gets every lease or fails. Each is `request` with one of the targets. */
int tally_reserve(struct tally *tally, struct pmuc_conn *conn, const struct pmuc_request *request,
                  const struct tally_targets *targets);

/* Reads the standing lease `name` from now on, instead of leases of the run's own. */
int tally_attach(struct tally *tally, struct pmuc_conn *conn, const char *name, bool per_cpu);

/* Fills `sheet` with what happened since the last read, or since the start. */
int tally_read(struct tally *tally);

/*
 * Reads the leases, so that a crash of the broker loses only what comes later. Keeps the rows of
 * removed cgroups for tally_read(), which takes them off the user's quota.
 */
int tally_drain(struct tally *tally);

/* Starts leases that were reserved stopped. */
int tally_start(struct tally *tally);

/* Pauses every lease that has not ended. */
int tally_stop(struct tally *tally);

/*
 * Takes the result of a call to the library, and reports a failure. If the broker has gone, it says
 * so once, ends every lease and gives 0, so that the run goes on to print what it has.
 */
int tally_check(struct tally *tally, int result);

void tally_note_end(struct tally *tally, uint64_t lease, bool was_revoked);

/* Whether every lease has ended, or every one on a cgroup, if there are any of those. */
bool tally_has_ended(const struct tally *tally);

/* Ends the leases. The rows' strings go with them. */
void tally_release(struct tally *tally);

/* SPDX-License-Identifier: MIT */
/* The leases of one run, one for each target and part of the event list, read as one table. */
#pragma once

#include "client/cli/run/cgroup_pattern.h"
#include "client/cli/run/lease_reader.h"
#include "client/cli/run/row_table.h"
#include "client/cli/run/split.h"

/* What a run counts. Any of it may be empty. */
struct lease_set_targets {
    const pid_t *pids; /* each gets leases of its own */
    size_t n_pids;
    struct flag_uses cgroups; /* the -G flags */
    const char *each_cgroup;  /* --for-each-cgroup's list */
};

struct lease_set_entry {
    struct lease_reader reader;
    const struct split_part *part; /* NULL for a standing lease */
};

/* All zero is empty. */
struct lease_set {
    struct cgroup_flags cgroup_flags;
    struct cgroup_pattern pattern;
    struct split split;
    struct lease_set_entry *entries;
    size_t n_entries;
    const char *standing; /* the name of the one lease, if it is a standing one */
    bool per_cpu;
    bool follows_pattern;
    bool was_revoked;
    uint64_t since_ns;   /* the start of the interval */
    uint64_t ended_ns;   /* when the last lease ended; else 0 */
    bool broker_is_gone; /* the broker has gone; reads go on, with partial rows */

    struct row_table table; /* after tally_read(): sums over the targets, in the user's order */
};

/* Gets every lease or fails. Each is `request` with one of the targets. */
int lease_set_reserve(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct lease_set_targets *targets);

/* Reads the standing lease `name` from now on, instead of leases of the run's own. */
int lease_set_attach(struct lease_set *set, struct pmuc_conn *conn, const char *name, bool per_cpu);

/* Fills `sheet` with what happened since the last read, or since the start. */
int lease_set_read(struct lease_set *set);

/*
 * Reads the leases, so that a crash of the broker loses only what comes later. Keeps the rows of
 * removed cgroups for tally_read(), which takes them off the user's quota.
 */
int lease_set_checkpoint(struct lease_set *set);

/* Starts leases that were reserved stopped. */
int lease_set_start(struct lease_set *set);

/* Pauses every lease that has not ended. */
int lease_set_stop(struct lease_set *set);

/*
 * Takes the result of a call to the library, and reports a failure. If the broker has gone, it says
 * so once, ends every lease and gives 0, so that the run goes on to print what it has.
 */
int lease_set_check(struct lease_set *set, int result);

void lease_set_note_end(struct lease_set *set, uint64_t lease, bool was_revoked);

/* Whether every lease has ended, or every one on a cgroup, if there are any of those. */
bool lease_set_has_ended(const struct lease_set *set);

/* Ends the leases. The rows' strings go with them. */
void lease_set_release(struct lease_set *set);

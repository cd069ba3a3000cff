/* SPDX-License-Identifier: MIT */
/* The leases of one run, one for each target and part of the event list, read as one table. */
#pragma once

#include "client/cli/measure/cgroup_pattern.h"
#include "client/cli/measure/lease_reader.h"
#include "client/cli/measure/row_table.h"
#include "client/cli/measure/split.h"
#include "client/cli/measure/target_options.h"

/* A thread with rows of its own. They have `label` as their cgroup, and `serial` as its id. */
struct lease_thread {
    pid_t tid;
    uint64_t serial;
    char label[80];  /* NAME-TID */
    size_t n_leases; /* while this is above 0, the struct must stay */
    bool is_late;    /* the thread ran before it had its leases */
    bool is_listed;  /* for the caller's use */
};

struct lease_set_entry {
    struct lease_reader reader;
    const struct split_part *part; /* NULL for a standing lease */
    struct lease_thread *thread;   /* NULL unless rows are per thread */
};

struct lease_set {
    struct pmuc_conn *conn;
    struct pmuc_request request; /* its flag PMUC_STOPPED follows each start and stop */
    struct cgroup_pattern pattern;
    struct split split;
    struct lease_set_entry *entries;
    size_t n_entries;
    const char *standing; /* the lease's name with --attach, else NULL */
    bool per_cpu;
    bool follows_pattern;
    bool was_revoked;
    uint64_t since_ns;   /* the start of the interval */
    uint64_t ended_ns;   /* when the last lease ended; else 0 */
    bool broker_is_gone; /* the broker has gone; reads go on, with partial rows */

    struct row_table table; /* after lease_set_read(): the sums over all targets */
    bool keeps_totals;      /* the caller sets this before the first read, if it wants `totals` */
    struct row_table totals;
};

/* Reserves each part of the event list, for each of target->pids or else for request->pid. */
int lease_set_reserve(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct target_options *target);

/* Like lease_set_reserve(), but leaves it to one of the next two calls to take the leases. */
int lease_set_prepare(struct lease_set *set, struct pmuc_conn *conn,
                      const struct pmuc_request *request, const struct target_options *target);

int lease_set_add_targets(struct lease_set *set, const struct target_options *target);

/* Reserves each part on one thread, with these request flags. A failure prints nothing. */
int lease_set_add_thread(struct lease_set *set, struct lease_thread *thread, uint32_t flags);

/* Releases the leases of threads that have exited, and keeps their rows for lease_set_read(). */
int lease_set_retire_threads(struct lease_set *set);

/* Reads the standing lease `name` from now on, instead of leases of the run's own. */
int lease_set_attach(struct lease_set *set, struct pmuc_conn *conn, const char *name, bool per_cpu);

/* Fills set->table with what was counted since the last read, or since the start. */
int lease_set_read(struct lease_set *set);

/* Fills set->totals with what was counted from the start to the last lease_set_read(). */
int lease_set_sum_totals(struct lease_set *set);

/*
 * Reads the leases without ending the interval, so that a crash of the broker loses only what comes
 * later. Reading a removed cgroup frees its quota, and its rows are kept for lease_set_read().
 */
int lease_set_checkpoint(struct lease_set *set);

/* Starts leases that were reserved stopped. */
int lease_set_start(struct lease_set *set);

/* Pauses every lease that has not ended. */
int lease_set_stop(struct lease_set *set);

/*
 * Returns a library call's result, and prints a failure. If the broker has gone, says so once,
 * marks every lease ended and returns 0, so that the run goes on to print what it has.
 */
int lease_set_check(struct lease_set *set, int result);

void lease_set_note_end(struct lease_set *set, uint64_t lease, bool was_revoked);

/* Tells whether every lease has ended. With -G, only the leases on cgroups matter. */
bool lease_set_has_ended(const struct lease_set *set);

/* Ends the leases, and frees the strings of the rows. */
void lease_set_release(struct lease_set *set);

/* SPDX-License-Identifier: MIT */
/*
 * --per-thread: finds the targets' threads as they come, and gives each a lease of its own. The
 * tracer reports a thread before it runs. Without a tracer, a thread is found in /proc after it has
 * started, and its rows are partial.
 */
#pragma once

#include "client/cli/measure/job.h"
#include "client/cli/stat/tracer.h"

struct threads {
    struct job *job;
    struct tracer tracer;
    pid_t *pids; /* the targets; none with -a */
    size_t n_pids;
    struct lease_thread **known; /* sorted by tid */
    size_t n_known;
    uint64_t serial;
    uint64_t scan_ns; /* when to look in /proc again */
    bool may_miss;    /* for some time there was no tracer */
    bool has_failed;  /* a new thread was refused its lease */
};

/* Reserves `request` on each present thread. Call threads_clear() whatever the result. */
int threads_start(struct threads *threads, struct job *job, struct pmuc_request request);

/* Adds new threads, and releases the leases of those that have exited. Call it after notices. */
int threads_update(struct threads *threads);

/* Reads the names of the living threads, for the rows of the next read. */
void threads_read_names(const struct threads *threads);

/* threads_update() is due when this descriptor, unless -1, is readable, and at this time. */
int threads_fd(const struct threads *threads);
uint64_t threads_deadline(const struct threads *threads);

/* Call this only when no more rows are to be read or printed. */
void threads_clear(struct threads *threads);

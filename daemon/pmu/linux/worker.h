/* SPDX-License-Identifier: MIT */
/*
 * A thread for the kernel's slow calls.
 *
 * The first task event on the machine, and the first and last user of a tracepoint, each wait tens
 * of milliseconds for an RCU grace period. The worker opens such events first, so that the real
 * opens are quick. The worker then pauses until the event loop has made those opens, because
 * closing any tracepoint holds a lock that opening another needs. The worker also loads the BPF
 * counter.
 */
#pragma once

#include "daemon/pmu/pmu.h"

struct worker;

/* The thread starts with the first job. It signals the eventfd `wake_fd` for worker_dispatch(). */
int worker_new(struct worker **worker, int wake_fd);

/* Waits for the queued closes. Accepts NULL. */
void worker_free(struct worker *worker);

/* Takes ownership of `fd`, and closes it on the worker thread. */
void worker_close(struct worker *worker, int fd);

/* Returns false if the job could not be queued. The opens then still work, but slowly. */
bool worker_warm_up(struct worker *worker, struct pmu_warmup *warmup);
void worker_cancel(struct worker *worker, const struct pmu_warmup *warmup);

/* Calls `done` for the warm-up that is ready, if there is one. */
void worker_dispatch(struct worker *worker);

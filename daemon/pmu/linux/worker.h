/* SPDX-License-Identifier: MIT */
/*
 * A thread for the kernel's slow calls.
 *
 * The first task event on the machine, and the first and last user of a tracepoint, each wait for
 * an RCU grace period: tens of milliseconds. The worker opens such events first, so that the real
 * opens find the work done. It then stands still until the event loop has made them, because
 * closing any tracepoint holds a lock that opening any other needs. It also loads the meter.
 */
#pragma once

#include "daemon/pmu/pmu.h"

struct worker;

/* The thread starts with the first job. The eventfd `wake_fd` asks for worker_dispatch(). */
int worker_new(struct worker **worker, int wake_fd);

/* Waits for the queued closes. Accepts NULL. */
void worker_free(struct worker *worker);

/* Takes `fd`. */
void worker_close(struct worker *worker, int fd);

/* False if the job could not be queued; the opens will work all the same, but slowly. */
bool worker_warm_up(struct worker *worker, struct pmu_warmup *warmup);
void worker_cancel(struct worker *worker, const struct pmu_warmup *warmup);

/* Calls `done` for the warm-up that is ready, if there is one. */
void worker_dispatch(struct worker *worker);

/* SPDX-License-Identifier: MIT */
/*
 * A trace lease owns its PMU on the whole machine, whatever its scope. The kernel allows no task's
 * trace event beside any CPU's, and one sink may serve every CPU. The lease's pool entry is
 * therefore a hold with no event groups, and its events belong to a struct trace.
 *
 * These functions do nothing for a lease of another kind.
 */
#pragma once

#include "daemon/base/time.h"
#include "daemon/lease/lease.h"

/* Finds out from the events whether this is a trace lease, and validates it if so. */
int lease_describe_trace(struct lease *lease, struct errmsg *errmsg);

/* Checks that the owner may see everything that the trace will show, apart from kernel mode. */
int lease_check_trace(const struct lease *lease, struct errmsg *errmsg);

/* Returns the bytes that the queue and the AUX buffers will take. */
size_t lease_trace_memory(const struct lease *lease);

/* `tasks` and the error are as for trace_open(). */
int lease_open_trace(struct lease *lease, const pid_t *tasks, size_t n);
void lease_close_trace(struct lease *lease);

/* Writes the message for an error of lease_open_trace(), and returns the errno for the client. */
int lease_explain_trace(const struct lease *lease, int error, struct errmsg *errmsg);
void lease_set_tracing(struct lease *lease, bool on);

/* Updates the queue, `bytes_traced` and `gaps`. */
void lease_drain_trace(struct lease *lease);

/* Drains an open trace, and also empties a shared sink. It is due every TRACE_FLUSH_EVERY. */
void lease_flush_trace(struct lease *lease);

/* A shared sink raises no interrupt as it fills, so only a timer can keep it from wrapping. */
#define TRACE_FLUSH_EVERY (10 * MILLISECOND)

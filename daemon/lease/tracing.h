/* SPDX-License-Identifier: MIT */
/*
 * A trace lease owns its PMU on the whole machine, whatever its scope: the kernel lets no task's
 * events be open beside any CPU's, and one sink may serve every CPU. So its stake is like a hold's,
 * with no strands, and its events belong to a struct trace.
 *
 * But for lease_traces(), these do nothing for a lease of another kind.
 */
#pragma once

#include "daemon/lease/lease.h"

static inline bool lease_traces(const struct lease *lease)
{
    return lease->trace_source;
}

/* Finds out from its events whether it is a trace lease, and if so whether it makes sense. */
int lease_describe_trace(struct lease *lease, struct errmsg *errmsg);

/* Whether its owner may see all that the trace will show, kernel mode aside. */
int lease_check_trace(const struct lease *lease, struct errmsg *errmsg);

/* What its queue and its buffers will take. */
size_t lease_trace_memory(const struct lease *lease);

/* `tasks` as for trace_open(), whose error this returns. */
int lease_open_trace(struct lease *lease, const pid_t *tasks, size_t n);
void lease_close_trace(struct lease *lease);

/* The sentence for an errno from lease_open_trace(). Returns the errno for the client. */
int lease_explain_trace(const struct lease *lease, int error, struct errmsg *errmsg);

void lease_set_tracing(struct lease *lease, bool on);

/* Brings its queue, `bytes_traced` and `gaps` up to date. */
void lease_drain_trace(struct lease *lease);

/* When `flush_at` has come. */
void broker_flush_traces(struct broker *broker);

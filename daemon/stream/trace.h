/* SPDX-License-Identifier: MIT */
/*
 * One lease's trace: the chunks of all its CPUs as one stream, in order of time, with every loss
 * marked. No CPU's buffer is special, since a shared sink empties into that of any of them.
 */
#pragma once

#include "daemon/pmu/tracer.h"
#include "daemon/stream/queue.h"

struct trace_spec {
    struct pmu *pmu; /* for its clock */
    struct tracers *tracers;
    struct tracer_spec tracer;
    struct cpuset cpus;
    bool may_share_sink;
    bool names_tasks;
    struct queue *queue;
};

/* What has happened since it was last asked for. */
struct trace_yield {
    uint64_t bytes; /* that went into the queue */
    uint64_t losses;
};

struct trace;

/* It starts off. `tasks` are threads, or one -1 for whatever runs. The error is the kernel's. */
int trace_open(struct trace **trace, const struct trace_spec *spec, const pid_t *tasks, size_t n);

/* Drops what has not been drained. Accepts NULL. */
void trace_close(struct trace *trace);

/* Turning it off also brings in all that the hardware still holds, and marks a loss at the end. */
void trace_set_on(struct trace *trace, bool on);

/* Queues what the kernel has handed over. */
void trace_drain(struct trace *trace);

/* The same, for calling at intervals: it also empties a shared sink, before that wraps. */
void trace_flush(struct trace *trace);

/* Part of the target is not being traced, for a reason that only the caller can see. */
void trace_note_loss(struct trace *trace);

struct trace_yield trace_take_yield(struct trace *trace);

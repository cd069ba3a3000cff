/* SPDX-License-Identifier: MIT */
/*
 * One lease's trace: the chunks of all its CPUs as one stream, in order of time, with every loss
 * marked. All CPUs' buffers are read, because a shared sink can empty into any of them.
 */
#pragma once

#include "daemon/pmu/tracer.h"
#include "daemon/stream/queue.h"

struct trace_spec {
    struct pmu *pmu; /* used only to read the clock */
    struct tracers *tracers;
    struct tracer_spec tracer;
    struct cpuset cpus;
    bool may_share_sink;
    bool names_tasks;
    struct queue *queue;
    uint64_t *offset; /* the position in the stream, which goes on if the trace is opened again */
};

/* Totals since the last trace_take_totals(). */
struct trace_totals {
    uint64_t bytes; /* bytes that went into the queue */
    uint64_t losses;
};

struct trace;

/* Opens a trace, turned off. `tasks` are threads, or one -1 for CPU-wide. Errors are the
 * kernel's. */
int trace_open(struct trace **trace, const struct trace_spec *spec, const pid_t *tasks, size_t n);

/* Drops the data that has not been drained. Accepts NULL. */
void trace_close(struct trace *trace);

/* Turning the trace off also queues what the hardware still holds, and marks a final loss. */
void trace_set_on(struct trace *trace, bool on);

/* Queues the chunks that the kernel has completed. */
void trace_drain(struct trace *trace);

/* Drains, and also empties a shared sink. Call this at intervals, before the sink wraps. */
void trace_flush(struct trace *trace);

/* Marks a gap that only the caller knows of, such as a part of the target that is not traced. */
void trace_note_loss(struct trace *trace);

struct trace_totals trace_take_totals(struct trace *trace);

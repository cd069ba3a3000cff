/* SPDX-License-Identifier: MIT */
/*
 * The backend's trace: events of a trace PMU and their AUX buffers, with the kernel's rules.
 *
 * A tracer is what the kernel takes for one session: events that one thread has opened, and a
 * buffer on each CPU that has any. A sink that CPUs share serves one session at a time, and gives
 * all that it holds to whichever event stops last.
 */
#pragma once

#include "daemon/pmu/pmu.h"

enum {
    TRACER_RING_SIZE = 128 << 10, /* on each CPU, for the records that describe its buffer */
};

struct tracer_spec {
    struct encoding encoding;
    uint64_t period;
    unsigned flags;     /* PMU_INHERIT, PMU_ON_EXEC */
    size_t buffer_size; /* a power of two */
};

/* What an event wrote between a start and a stop. */
struct trace_chunk {
    uint64_t time;  /* of its end */
    pid_t pid, tid; /* who was running then, or -1 */
    struct trace_span {
        const uint8_t *bytes;
        size_t size;
    } spans[2];        /* the second is for what wraps round the buffer's end */
    bool has_holes;    /* some is missing before it, or within */
    bool is_truncated; /* some is missing, and the kernel has disabled the event */
    bool is_raw;       /* from a CoreSight sink that one CPU has to itself */
};

struct tracer {
    const struct tracers_ops *ops;
};

struct tracers;

struct tracers_ops {
    int (*begin)(struct tracers *tracers, const struct tracer_spec *spec, struct tracer **tracer);

    /* Unmaps and closes everything; only then can the PMU be had by another. */
    void (*end)(struct tracer *tracer);

    /* Adds a disabled event on a thread, or on all with -1. -EBUSY: somebody else has the PMU. */
    int (*add)(struct tracer *tracer, pid_t task, int cpu);

    /* Every event of one CPU, with its inherited copies. */
    void (*enable)(struct tracer *tracer, int cpu, bool on);

    /* Whether any event has been enabled yet, as by an exec. */
    bool (*has_started)(struct tracer *tracer);

    /* A CPU's oldest chunk, which lasts until release(); false if it has none. */
    bool (*peek)(struct tracer *tracer, int cpu, struct trace_chunk *chunk);

    /* Frees that chunk's room. True if the buffer was full, which disables an event unannounced. */
    bool (*release)(struct tracer *tracer, int cpu);
};

struct tracers {
    const struct tracers_ops *ops;
};

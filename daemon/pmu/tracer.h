/* SPDX-License-Identifier: MIT */
/*
 * The backend's hardware trace: events of a trace PMU, and their AUX buffers.
 *
 * A tracer is one session in the kernel's eyes: the events that one thread has opened, with a
 * buffer on each of their CPUs. A sink that CPUs share serves one session at a time, and gives all
 * its data to whichever event stops last.
 */
#pragma once

#include "daemon/pmu/pmu.h"

enum {
    TRACER_RING_SIZE = 128 << 10, /* bytes on each CPU for PERF_RECORD_AUX records */
};

struct tracer_spec {
    struct encoding encoding;
    uint64_t period;
    unsigned flags;     /* PMU_INHERIT, PMU_ON_EXEC */
    size_t buffer_size; /* a power of two */
};

/* The trace data that an event wrote between one start and the next stop. */
struct trace_chunk {
    uint64_t time;  /* when the chunk ended */
    pid_t pid, tid; /* the task that was running at `time`, or -1 */
    struct trace_span {
        const uint8_t *bytes;
        size_t size;
    } spans[2];        /* the second span is the part that wraps round the buffer's end */
    bool has_holes;    /* data is missing before or within the chunk */
    bool is_truncated; /* data is missing, and the kernel has disabled the event */
    bool is_raw;       /* the data is unformatted, from a CoreSight sink of one CPU */
};

struct tracer {
    const struct tracers_ops *ops;
};

struct tracers;

struct tracers_ops {
    int (*begin)(struct tracers *tracers, const struct tracer_spec *spec, struct tracer **tracer);

    /* Unmaps and closes everything. Another session can use the PMU only after this. */
    void (*end)(struct tracer *tracer);

    /* Adds a disabled event on a thread, or CPU-wide with -1. -EBUSY: another session has the
     * PMU. */
    int (*add)(struct tracer *tracer, pid_t task, int cpu);

    /* Enables or disables every event of one CPU, with its inherited copies. */
    void (*enable)(struct tracer *tracer, int cpu, bool on);

    /* Returns whether any event has been enabled yet, for example by an exec. */
    bool (*has_started)(struct tracer *tracer);

    /* Gets a CPU's oldest chunk, which is valid until release(). Returns false if there is none. */
    bool (*peek)(struct tracer *tracer, int cpu, struct trace_chunk *chunk);

    /* Frees the oldest chunk. Returns whether the buffer was full, which silently stops events. */
    bool (*release)(struct tracer *tracer, int cpu);
};

struct tracers {
    const struct tracers_ops *ops;
};

/* SPDX-License-Identifier: MIT */
/* A client of a trace lease on the simulator, which checks every packet that it gets. */
#pragma once

#include "tests/unit/rig.h"

/* Two CPUs, and a packet every microsecond: 8 MB a second, into buffers of 4 MiB. */
#define TRACE_MACHINE(pmu, sink)                                                                   \
    "[machine]\ncpus = 2\n[pmu " pmu "]\nsink = " sink "\npacket_ns = 1000\n"

#define BUFFER_PACKETS (UINT64_C(4) << 20 >> 3)

struct reader {
    struct reader_task {
        uint64_t packets, next;
    } tasks[32]; /* by pid */
    uint64_t packets, offset, time;
    unsigned jumps; /* breaks in a task's sequence numbers */
    unsigned marks; /* records with PMUC_AFTER_GAP */
    unsigned lost;  /* the sum of the PMUC_RECORD_LOST records */
    unsigned cpus;  /* bit 0 for an unknown CPU, and bit N + 1 for CPU N */
    uint32_t flags;
};

/* Reads all queued records. Fails the test if they are out of order, or a loss is not marked. */
void reader_fetch(struct reader *reader, struct lease *lease);

/* Counts a task's packets in a CPU's oldest chunk, without releasing the chunk. */
uint64_t tracer_count_packets(struct tracer *tracer, int cpu, pid_t task);

/* Starts a tracer that the broker does not know of, as another program would. */
struct tracer *tracer_intrude(const char *pmu);

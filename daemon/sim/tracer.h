/* SPDX-License-Identifier: MIT */
/* The simulator's trace PMUs. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/pmu/tracer.h"

struct sim;

/* The trace is a run of these, so a test can tell whose it is, and what is missing. */
struct sim_packet {
    uint32_t task;
    uint32_t sequence; /* its task's running time, in the PMU's `packet_ns` */
};

struct sim_tracers {
    struct tracers base;
    struct pmu *front; /* through which it opens events: the sim's, or a live machine's */
    struct list sessions;
};

void sim_tracers_init(struct sim *sim);

/* They belong to the sim. An outsider simply begins a tracer of its own. */
struct tracers *sim_tracers(struct sim *sim);

/* Starts and stops tracing where events have come or gone, then traces the time that is to pass. */
void sim_trace(struct sim *sim, uint64_t nanoseconds);

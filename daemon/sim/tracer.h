/* SPDX-License-Identifier: MIT */
/* Implements tracers_ops, for simulated trace PMUs such as intel_pt and cs_etm. */
#pragma once

#include "daemon/pmu/tracer.h"

struct sim;

/* A simulated trace is a run of these packets, so a test can tell whose it is and what is lost. */
struct sim_packet {
    uint32_t task;
    uint32_t sequence; /* the task's running time, in units of the PMU's `packet_ns` */
};

void sim_tracers_init(struct sim *sim);

/* The simulator owns the result. A test acts as an outsider by beginning a tracer of its own. */
struct tracers *sim_tracers(struct sim *sim);

/* Starts or stops each CPU's trace to match its running events, then traces `nanoseconds` ahead. */
void sim_trace(struct sim *sim, uint64_t nanoseconds);

/* Ends every tracer, as a crash of the broker does. */
void sim_tracers_end(struct sim *sim);

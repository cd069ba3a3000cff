/* SPDX-License-Identifier: MIT */
/* How much work a task has done after running for a while. Every count is a multiple of that. */
#pragma once

#include "daemon/sim/sim.h"

/* All zero is a steady intensity of 1. */
struct workload {
    struct sim_phase *phases;
    size_t n_phases;
    uint64_t loop_length, loop_effort;
    uint64_t start, effort_before; /* running time and effort when the phases were set */
};

/* Takes effect from `ran` nanoseconds of running time on. */
int workload_set(struct workload *workload, uint64_t ran, const struct sim_phase *phases, size_t n);
void workload_clear(struct workload *workload);

/* In whole microseconds at intensity 1. It never falls as `ran` grows. */
uint64_t workload_work(const struct workload *workload, uint64_t ran);

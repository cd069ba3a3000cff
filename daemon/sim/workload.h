/* SPDX-License-Identifier: MIT */
/* The work that a task has done after a given running time. A count is work times a rate. */
#pragma once

#include <stddef.h>

#include "daemon/sim/phase.h"

/* A zeroed workload has a constant intensity of 1. */
struct workload {
    struct sim_phase *phases; /* repeated in a loop */
    size_t n_phases;
    uint64_t loop_length, loop_weighted_time;
    uint64_t start, weighted_time_before; /* the task's totals when the phases were set */
};

/* Copies `phases`, which apply once the task has run for `ran` nanoseconds. */
int workload_set(struct workload *workload, uint64_t ran, const struct sim_phase *phases, size_t n);
void workload_clear(struct workload *workload);

/* The unit of work is a microsecond at intensity 1. The result never falls as `ran` grows. */
uint64_t workload_work(const struct workload *workload, uint64_t ran);

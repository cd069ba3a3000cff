/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

/*
 * One phase of a task's workload. A running task causes each event at that event's own rate, times
 * the `intensity` of the phase that the task is in.
 */
struct sim_phase {
    uint64_t length; /* nanoseconds of running time */
    double intensity;
};

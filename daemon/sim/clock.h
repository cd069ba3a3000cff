/* SPDX-License-Identifier: MIT */
/* The simulator's virtual time. */
#pragma once

#include <stdint.h>

struct sim;

/* Lets time pass. Running tasks count, sample and trace, and the kernel rotates flexible groups. */
void sim_advance(struct sim *sim, uint64_t nanoseconds);

/*
 * Writes the core PMUs' perf_event_mux_interval_ms. As on Linux, a running timer keeps its next
 * expiry, an offline CPU keeps its interval, and writing the present value does nothing.
 */
void sim_set_rotation(struct sim *sim, uint64_t nanoseconds);

/* SPDX-License-Identifier: MIT */
/* The simulator's virtual time. */
#pragma once

#include <stdint.h>

struct sim;

/* Lets time pass. Running tasks count, sample and trace, and the kernel rotates flexible groups. */
void sim_advance(struct sim *sim, uint64_t nanoseconds);

/* Fires a CPU's rotation timer early, if that timer is running. */
void sim_rotate(struct sim *sim, int cpu);

/* SPDX-License-Identifier: MIT */
/*
 * Counts a pool's counters. The kernel publishes no number, and CPUID knows nothing of errata or
 * hypervisors. So the broker asks how large a group the kernel accepts or, if the driver validates
 * no groups, probes how many pinned events run.
 */
#pragma once

#include "daemon/pool/pool.h"

/* Counts the counters and finds the outsiders, unless that has been done. */
int pool_measure(struct pool *pool, struct errmsg *errmsg);

/* Returns whether execution has debug registers of its own, as on arm64. */
bool debug_registers_are_split(struct pmu *pmu, int cpu);

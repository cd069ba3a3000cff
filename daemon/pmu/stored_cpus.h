/* SPDX-License-Identifier: MIT */
/*
 * A struct cpuset has 512 bytes, and most sets of a lease are simply every possible CPU. A stored
 * set is therefore a pointer to the PMU's `possible_cpus`, until it first gets another value. From
 * then on it is a copy on the heap, and a change to it cannot fail.
 */
#pragma once

#include "daemon/pmu/pmu.h"

/* A stored set starts as this one or as `possible_cpus`. */
extern const struct cpuset no_cpus;

/* Returns -ENOMEM, and leaves the set as it was, if a copy cannot be allocated. */
int stored_cpus_set(const struct cpuset **stored, const struct cpuset *cpus, const struct pmu *pmu);
int stored_cpus_add(const struct cpuset **stored, int cpu, const struct pmu *pmu);
void stored_cpus_free(const struct cpuset *stored, const struct pmu *pmu);

/* SPDX-License-Identifier: MIT */
/* Records which CPUs share a core, cache, die or package, and so an uncore PMU's counters. */
#pragma once

#include "proto/cpuset.h"

struct topology;

/* `sysfs` is normally "/sys". Returns NULL when out of memory. The caller frees the result. */
struct topology *topology_load(const char *sysfs);

/*
 * Returns the CPU in an uncore PMU's `cpumask` whose counters cover `cpu`, or -1. Sysfs does not
 * say what such a PMU covers, so this picks the CPU that shares the smallest domain with `cpu`.
 */
int topology_find_reader(const struct topology *topology, const struct cpuset *cpumask, int cpu);

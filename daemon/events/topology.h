/* SPDX-License-Identifier: MIT */
/* Which CPUs share a core, a cache, a die or a package, and so an uncore PMU's counters. */
#pragma once

#include "proto/cpuset.h"

struct topology;

/* Reads it under `sysfs` (as "/sys"). NULL when out of memory; free() releases it. */
struct topology *topology_load(const char *sysfs);

/*
 * The CPU in an uncore PMU's `cpumask` whose counters also count for `cpu`, or -1. Sysfs does not
 * say what such a PMU covers, so this is the one that shares the smallest domain with `cpu`.
 */
int topology_find_reader(const struct topology *topology, const struct cpuset *cpumask, int cpu);

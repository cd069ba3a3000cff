/* SPDX-License-Identifier: MIT */
/* The facts of a kernel group: its counters' totals, and its descriptors with their last reading.
 */
#pragma once

#include "daemon/restart/recovery.h"

/*
 * Saves `group`, or returns one that it has loaded with `spec`; NULL on failure. Without an owner
 * in `spec`, the loaded counters are shared ones.
 */
struct perf_group *perf_group_facts(struct facts *facts, struct perf_group *group,
                                    const struct perf_group_spec *spec);

/* Serves the record of a group that leases share. `group` is NULL when loading. */
void shared_group_facts(struct facts *facts, struct perf_group *group);

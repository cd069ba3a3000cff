/* SPDX-License-Identifier: MIT */
/* A probe pins some events for an instant, to see how many of them get a counter. */
#pragma once

#include "daemon/pool/pool.h"

/* Returns false if probing this pool is unsafe or would tell nothing. */
bool pool_can_be_probed(const struct pool *pool);

/* Returns an unconstrained event that is safe to run, or NULL if none is known. */
const struct encoding *pool_runnable_probe_event(const struct pool *pool);

/* These return how many copies of an event, or of the probe event, run at once; or an errno. */
int pool_probe_copies(struct pool *pool, const struct encoding *event, size_t n, int cpu);
int pool_count_running(struct pool *pool);

/* Returns the load of the broker's own pins that a probe on this CPU will meet. */
struct load pool_running_pins(struct pool *pool, int cpu);

/* Returns the CPU among these that is cheapest to probe, or -1. */
int pool_nearest_cpu(const struct pool *pool, const struct cpuset *among);

/* Brings back the flexible events that probes have displaced. Call this after probing a CPU. */
void pool_end_probes(const struct pool *pool, int cpu);

/* Makes the kernel assign all of a CPU's counters again. */
void pool_force_resched(const struct pool *pool, int cpu);

/* SPDX-License-Identifier: MIT */
/*
 * Finds the CPUs on which a lease's target can run, which are the only ones where the lease needs
 * counters. They come from cpusets that only root can widen, and never from a task's affinity.
 *
 * The events and their reference clocks are still opened on all the lease's CPUs. A row's status
 * therefore never depends on how soon the broker sees a change.
 */
#pragma once

#include "daemon/lease/lease.h"

/* Returns whether the lease's target can have a cpuset that the broker can read. */
bool lease_has_cpuset(const struct lease *lease);

/* Updates `cpuset`, which stays as it was if it cannot be read. */
void lease_read_cpuset(struct lease *lease);

bool lease_is_confined(const struct lease *lease);

/* Returns the CPUs on which an eventset of the lease needs counters of `pool`. */
struct cpuset lease_budget_in(const struct lease *lease, const struct pool *pool,
                              const struct eventset_spec *spec);

/* Returns the CPUs of lease_budget_in() on which the entry has no counters reserved. */
struct cpuset lease_unbudgeted_cpus(const struct lease *lease, const struct pool_entry *entry);

/* SPDX-License-Identifier: MIT */
/*
 * Decides which hold's counters a new lease uses.
 *
 * A lease is inside an older hold on a process or a cgroup if its target lies within the hold's.
 * Its user must have made the hold or own the target, so that a monitor which looks into a job
 * does not take the counters of the job's tool. Nothing is inside a hold with PMUC_OCCUPIED.
 * arbiter/corun.h has the accounting.
 */
#pragma once

#include "daemon/broker/state.h"

/* Sets `demand.hold` in the lease's queued entries. */
void broker_find_holds(struct broker *broker, const struct lease *lease);

/* Moves the leases inside the hold `from` to the hold `to`, in each pool that both have. */
void lease_pass_holds(const struct lease *from, const struct lease *to);

/* Returns whether a lease on a cgroup is inside a hold, in a pool where it has an entry. */
bool broker_cgroup_is_held(struct broker *broker, const struct lease *lease);

/* Returns whether the entry uses a cgroup's hold, and its task has moved out of that cgroup. */
bool pool_entry_has_left_hold(const struct pool_entry *entry);

/* SPDX-License-Identifier: MIT */
/*
 * Keeps each lease's counters reserved on the CPUs of its target's cpuset. The kernel announces no
 * change of a cpuset, so the broker rereads the cpusets when it is awake anyway. A lease gives up
 * the CPUs that its target has lost, and asks for the new ones as a request would. On a CPU where
 * the lease does not fit, its events are disabled and its rows show the gap.
 */
#pragma once

#include "daemon/broker/state.h"

/* Starts to follow a lease's cpuset, if it has been read. */
void broker_watch_cpuset(struct broker *broker, struct lease *lease);

/* Rereads the stalest cpusets: those of a few leases that a cpuset confines or, with `all`, those
 * of any lease until a time limit. */
void broker_follow_cpusets(struct broker *broker, bool all);

/* Follows one confined lease's cpuset, unless it was read a moment ago. */
void broker_follow_cpuset_before_read(struct broker *broker, struct lease *lease);

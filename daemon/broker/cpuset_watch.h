/* SPDX-License-Identifier: MIT */
/*
 * Keeps each lease budgeted on its target's cpuset.
 *
 * The kernel announces no change of a cpuset, so the broker reads them again when it is awake
 * anyway. A lease gives up the CPUs that its target has lost, and asks for the new ones as a
 * request would. While it does not fit on some, its events are disabled there and its rows show the
 * gap.
 */
#pragma once

#include "daemon/broker/state.h"

/* Starts to follow a lease's cpuset, if it has been read. */
void broker_watch_cpuset(struct broker *broker, struct lease *lease);

/* Follows the cpusets that were read longest ago: of a few confined leases, or for a while of all.
 */
void broker_follow_cpusets(struct broker *broker, bool all);

/* Follows one confined lease's cpuset, unless it was read a moment ago. */
void broker_follow_cpuset_before_read(struct broker *broker, struct lease *lease);

/* SPDX-License-Identifier: MIT */
/*
 * Finds the counters that programs outside the broker have pinned, including the NMI watchdog's. A
 * probe shows how many events run, and each shortfall is put down to the widest constraint that
 * could cause it.
 */
#pragma once

#include "daemon/pool/pool.h"

/* Probes one CPU and assumes that the others match, until a refusal or a loss shows otherwise. */
void pool_find_first_outsiders(struct pool *pool);

/* Learns the events that have fixed counters, so that probes look for outsiders on those too. */
void pool_learn_fixed_counters(struct pool *pool);

/* Probes some CPUs again. Returns true if what outsiders have there has changed. */
bool pool_remeasure(struct pool *pool, const struct cpuset *cpus);

/* Probes again if kernel.nmi_watchdog has changed. */
void pool_check_watchdog(struct pool *pool);

/* Returns the constraint of the watchdog's event among a CPU's outsiders, or -1 if it is absent. */
int pool_find_watchdog(const struct pool *pool, const struct taken *taken);

/* Chooses the events that can pad a pack: the probe event, and those that have a fixed counter. */
void pool_learn_pads(struct pool *pool);

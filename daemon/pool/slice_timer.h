/* SPDX-License-Identifier: MIT */
/* Chooses the length of a pool's slices, which is as short as the budget of CPU time allows. */
#pragma once

#include "daemon/pool/pool.h"

/* Finds out which entries a new plan multiplexes. */
void slice_timer_survey(struct pool *pool);

/* Marks the demands that the next slice must not switch. */
void slice_timer_freeze(struct pool *pool, uint64_t now);

/* Records what ending a slice cost. Each entry's `spent` is its part of the wall time. */
void slice_timer_charge(struct pool *pool, uint64_t cpu_time, uint64_t wall_time, uint64_t now);

/* Chooses between the kernel's rotation and the broker's slices. Returns true on a change. */
bool slice_timer_reconsider(struct pool *pool);

/* Returns when a slice that starts now should end, or NEVER if no entry is multiplexed. */
uint64_t slice_timer_next_end(struct pool *pool, uint64_t now);
uint64_t slice_timer_nominal_slice(const struct pool *pool);

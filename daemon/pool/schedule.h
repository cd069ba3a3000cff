/* SPDX-License-Identifier: MIT */
/*
 * Carries out a pool's plan, slice by slice.
 *
 * When everything fits there are no slices. When the kernel rotates the groups, a slice ends with
 * only a read, which gives the estimator its samples. After each of these calls, the caller should
 * look at the `health_changed` flag of the visible entries.
 */
#pragma once

#include "daemon/pool/pool.h"

/* Plans again and switches if a demand has changed. Returns 1 if it did, 0 if not, or -ENOMEM. */
int pool_replan(struct pool *pool);

/* Turns off the pins that the next plan will preempt, for a caller that starts pins before it. */
int pool_preempt_early(struct pool *pool);

/* Returns when to call pool_next_slice(), or NEVER. */
uint64_t pool_deadline(const struct pool *pool);

/*
 * Ends the slice, or the shift (see shift.h) that began it. Charges the pool for the CPU time used
 * since `cpu_time`, and returns the thread's CPU time now.
 */
uint64_t pool_next_slice(struct pool *pool, uint64_t cpu_time);

/* Looks for lost counters and their return. Call it once a second while the pool has entries. */
void pool_do_housekeeping(struct pool *pool);

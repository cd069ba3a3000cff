/* SPDX-License-Identifier: MIT */
/*
 * The plan for a pool: which pins stand, and which flexible groups run in each slice of time.
 *
 * Shares are worked out once, when the bids change. Each slice then goes to the groups that are
 * furthest behind their share, and is filled up with whatever else fits.
 */
#pragma once

#include "daemon/arbiter/bid.h"

struct plan;

/*
 * Plans the granted bids, fills in their results, and chooses the first slice, which will last
 * about `slice` nanoseconds. The market and its bids must stay as they are until plan_free().
 */
int plan_new(struct plan **plan, const struct market *market, uint64_t slice);

/* Saves each claim's standing for the next plan. Accepts NULL. */
void plan_free(struct plan *plan);

/* Accounts for `elapsed` nanoseconds of the current slice. */
void plan_charge(struct plan *plan, uint64_t elapsed);

/* Chooses the next slice. */
void plan_choose(struct plan *plan, uint64_t slice);

/* Whether a bid's claim should be enabled on a CPU now; for a task bid, `cpu` is ignored. */
bool plan_runs(const struct plan *plan, const struct bid *bid, size_t claim, int cpu);

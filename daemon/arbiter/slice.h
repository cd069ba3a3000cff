/* SPDX-License-Identifier: MIT */
/*
 * Turns a plan's shares into slices. Each slice goes first to the groups that are furthest behind
 * their share, and is then filled with whatever else fits.
 */
#pragma once

#include <stdint.h>

struct plan;

/* Charges `elapsed` nanoseconds of the current slice to the groups that ran. */
void plan_charge(struct plan *plan, uint64_t elapsed);

/* Chooses the groups for the next slice, which will last about `slice` nanoseconds. */
void plan_choose(struct plan *plan, uint64_t slice);

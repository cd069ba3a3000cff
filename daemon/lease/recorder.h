/* SPDX-License-Identifier: MIT */
/*
 * The branch recorder that goes with a core PMU. It is no pool of its own: an event's filter is
 * part of its load, so one plan gives out the counters and the recorder together.
 */
#pragma once

#include "daemon/lease/stake.h"

#define RECORDER_NAME "branch"

/* Asks the kernel, once. */
bool pool_has_recorder(struct pool *pool);

/* The filter of all its claims together, as in a load. */
uint16_t stake_filter(const struct stake *stake);

/* Appends a filter as `pmuctl record -j` spells it. */
void errmsg_append_filter(struct errmsg *errmsg, uint16_t filter);

/*
 * Raises a stake that records branches, with no entry left over from before its turn. What cannot
 * be raised like that stays off, with `is_unwiped` set.
 */
void stake_wipe_and_raise(struct stake *stake);

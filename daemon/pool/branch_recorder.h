/* SPDX-License-Identifier: MIT */
/*
 * The branch recorder (LBR, BRS or BRBE) of a core PMU. It is not a pool of its own: an event's
 * branch filter is part of its load, so one plan assigns the counters and the recorder together.
 */
#pragma once

#include "daemon/pool/pool.h"

#define RECORDER_NAME "branch"

/* Returns whether the PMU has a branch recorder. The first call asks the kernel. */
bool pool_has_recorder(struct pool *pool);

/* Appends a filter as `pmuctl record -j` spells it. */
void errmsg_append_filter(struct errmsg *errmsg, uint16_t filter);

/*
 * Enables an entry that records branches, after clearing the branches of the previous user. A group
 * for which that fails stays off, and sets `lbr_reset_failed`.
 */
void pool_entry_reset_lbr_and_enable(struct pool_entry *entry);

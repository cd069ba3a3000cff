/* SPDX-License-Identifier: MIT */
/*
 * Shows identical task leases to the arbiter once, so that planning stays fast with thousands.
 *
 * Unrelated tasks never run on one CPU at once, so a second identical demand of the same user tells
 * the arbiter nothing. While it runs all the time, the duplicate is hidden behind a representative,
 * and no admission, plan or switch looks at it. It becomes visible again when it nests, loses time,
 * or its representative no longer runs all the time.
 */
#pragma once

#include "daemon/pool/pool.h"

/* An entry is visible when it enters its pool. */
void dedup_enter(struct pool_entry *entry);
void dedup_leave(struct pool_entry *entry);

/* Makes an entry visible and represent only itself. Call this before its demand changes. */
void dedup_show(struct pool_entry *entry);

/* Call this after the demand's CPUs have changed. */
void dedup_update_key(struct pool_entry *entry);

/* Hides the duplicates, before a plan is made. */
void dedup_hide_duplicates(struct pool *pool);

/*
 * Shows the duplicates of representatives that the new plan has to slice. Returns true if there
 * were any, and the plan is then void.
 */
bool dedup_show_contended(struct pool *pool);

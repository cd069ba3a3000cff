/* SPDX-License-Identifier: MIT */
/*
 * Works out which task demands count inside which others, and the same for cgroup demands.
 *
 * An inherited event reaches the descendants that were born after it was opened. That is judged
 * from each target's chain of parents and their start times, as they were at the request. An
 * orphan's chain leads to the process that adopted it, so an orphan counts as unrelated.
 */
#pragma once

#include "daemon/pool/pool.h"

/* These keep every `demand.parent` in the pool right. The entry must be in the pool during both. */
void nest_add(struct pool_entry *entry);
void nest_remove(struct pool_entry *entry);

/* SPDX-License-Identifier: MIT */
/* Turns an entry's counters on and off as the plan says. */
#pragma once

#include "daemon/pool/pool.h"

/* A switch takes these four steps in order, each for all of the pool's entries before the next. */
void pool_entry_want_nothing(struct pool_entry *entry);
void pool_entry_want(struct pool_entry *entry);
void pool_entry_disable(struct pool_entry *entry, uint64_t epoch);
void pool_entry_enable(struct pool_entry *entry);

/* Returns whether a wanted group could not be opened, as for lack of memory or descriptors. */
bool pool_entry_is_stalled(const struct pool_entry *entry);

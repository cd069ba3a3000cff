/* SPDX-License-Identifier: MIT */
/*
 * The facts of a pool are what only a probe could find out again: its counters and its outsiders. A
 * probe would displace running events. Constraints are learnt again, and plans are made afresh.
 */
#pragma once

#include "daemon/restart/recovery.h"

/* Saves a pool's record. */
void pool_save(struct facts *facts, struct pool *pool);

/* Saves a reference to a pool, which may be NULL; or returns the pool, loaded if need be. */
struct pool *pool_reference_facts(struct facts *facts, struct pool *pool);

/* Returns what an event that the pool has accepted before needs of it. */
struct load pool_load_of(struct pool *pool, const struct encoding *encoding);

/* SPDX-License-Identifier: MIT */
/* The machine's pools: one for each PMU whose counters are scarce. */
#pragma once

#include "daemon/events/event.h"
#include "daemon/pool/pool.h"

struct pools {
    struct pool_context *context;
    struct pool **list;
    size_t n;
    struct pool *watch_pool, *execute_pool; /* the debug registers; the second may be NULL */
    bool debug_split_known;
    bool rotation_is_short, rotation_was_short; /* 1 ms was asked for: at the last call, and ever */
};

/* Returns a kind's name, as `pmuctl status` shows it. */
const char *pool_kind_name(enum pool_kind kind);

/* Adds a pool for each PMU of the catalog that needs one and has none. */
int pools_add_missing(struct pools *pools);

/* Frees the pools whose drivers have been removed. They must have no entries. */
void pools_remove_gone(struct pools *pools);
void pools_clear(struct pools *pools);

/* Finds out, once, whether the debug registers are one pool or two. */
int pools_split_debug_registers(struct pools *pools);

/* Records that finding. `watch_pool` must exist. */
int pools_set_debug_split(struct pools *pools, bool is_split);

/* Reads which CPUs are online, and invalidates every plan. */
void pools_update_cpus(struct pools *pools);

/*
 * Sets the core PMUs' rotation interval to 1 ms, or puts the old one back. Either way, the pools
 * then have the interval that is in force, even if an admin has changed it.
 */
void pools_set_rotation(struct pools *pools, bool is_short);

/* Gives the present rotation interval to CPUs that were offline when it was last changed. */
void pools_renew_rotation(const struct pools *pools);

/* Returns NULL for an event that needs no counter. */
struct pool *pools_find(const struct pools *pools, const struct event_part *part);

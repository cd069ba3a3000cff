/* SPDX-License-Identifier: MIT */
/*
 * Intel's top-down metric events take no counter, but count only in a group that `slots` leads, and
 * in that leader's privilege levels. People write them with or without the leader and the braces,
 * so the broker forms the group, as perf does.
 */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/pool/pool.h"

/* Gives the `slots` event that would lead `event`. Returns false if the PMU has none. */
bool topdown_find_leader(const struct pool *pool, const struct encoding *event,
                         struct encoding *leader);

/* Returns 0 if the kernel accepts `event` under a `slots` leader, or else the kernel's errno. */
int topdown_check_metric(struct pool *pool, const struct encoding *event);

/*
 * Merges an entry's top-down groups where possible, and gives each a `slots` leader. `list` has the
 * names for a message.
 */
int pool_entry_group_topdown(struct pool_entry *entry, const struct event_list *list,
                             struct errmsg *errmsg);

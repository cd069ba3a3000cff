/* SPDX-License-Identifier: MIT */
/* The steps that come before admission, for a new request and for a lease's new events alike. */
#pragma once

#include "daemon/broker/state.h"

/* Returns a lease that has a quota, no id and no request, and is in no list; or NULL. */
struct lease *broker_new_lease(struct broker *broker, const struct identity *owner);

/* Gives a new lease its id, and its client or, with NULL, a place among the orphans. */
void broker_add_lease(struct broker *broker, struct lease *lease, struct client *client,
                      uint64_t id);

/* Parses the request's events, and checks them against the owner's rights. */
int lease_resolve_events(struct lease *lease, struct errmsg *errmsg);

/*
 * Returns true if slow calls must precede the opening of the events of `wanted`. The broker then
 * calls `proceed` for `lease`, unless the lease ends first. `wanted` is `lease` or its successor.
 */
bool broker_warm_up(struct broker *broker, struct lease *lease, const struct lease *wanted,
                    void (*proceed)(struct broker *broker, struct lease *lease));

/* Reads the cpusets that the lease's admission depends on. */
void broker_read_cpusets_for(struct broker *broker, struct lease *lease);

/* Adds the lease's queued entries to the pools, charges for them, and makes its rows. */
int broker_build_entries(struct broker *broker, struct lease *lease, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* Decides whether a request's entry in one pool may be granted now, and explains a refusal. */
#pragma once

#include "daemon/broker/state.h"

/* Fails with -EBUSY if the entry can never fit, and with -EBUSY_FOR_NOW if it could later. */
int broker_admit(struct broker *broker, const struct pool_entry *entry, struct errmsg *errmsg);

/* Refuses a pin whose events did not run on `cpus`, although the plan has room for them. */
int pool_entry_blame_outsider(const struct pool_entry *entry, const struct cpuset *cpus,
                              struct errmsg *errmsg);

/* Returns the counters that the entry must leave to the flexible standing leases. */
struct headroom broker_standing_reserve(struct broker *broker, const struct pool_entry *entry);

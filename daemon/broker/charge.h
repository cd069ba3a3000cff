/* SPDX-License-Identifier: MIT */
/* Charges a lease to its owner's quota. If that makes room, it frees the user's orphans (leases
 * whose client has gone) that have ended. */
#pragma once

#include "daemon/broker/state.h"

/* `limit` is LIMIT_LEASES or LIMIT_MEMORY. */
int broker_charge(struct broker *broker, struct lease *lease, enum limit limit, size_t n,
                  struct errmsg *errmsg);

/*
 * Checks the entries from `first` on against the quotas, and charges for all entries. `errmsg` may
 * be NULL if there are no new ones.
 */
int broker_charge_entries(struct broker *broker, struct lease *lease, size_t first,
                          struct errmsg *errmsg);

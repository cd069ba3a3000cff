/* SPDX-License-Identifier: MIT */
/* Works out what a lease costs, and charges it to the owner's quota. */
#pragma once

#include "daemon/lease/lease.h"

/* Sets the lease's charge against one limit. Lowering a charge cannot fail. */
int lease_set_charge(struct lease *lease, enum limit limit, size_t n, struct errmsg *errmsg);

/* Returns the bytes of the broker's memory that the lease takes. */
size_t lease_memory(const struct lease *lease);

/* Charges for the descriptors of the lease's shared CPU-wide groups. `errmsg` may be NULL. */
int lease_charge_shared(struct lease *lease, struct errmsg *errmsg);

/* Charges for the descriptors that follow `n_tasks` tasks, and those of rings and buffers. */
int lease_charge_target(struct lease *lease, size_t n_tasks, struct errmsg *errmsg);

/* Checks that the entries from `first` on would not make planning too slow. */
int lease_check_complexity(const struct lease *lease, size_t first, struct errmsg *errmsg);

/* Checks the owner's pins, holds and minimum shares, up to this lease, against max_pinned. */
int lease_check_pinned(const struct lease *lease, struct errmsg *errmsg);

/* Returns the smaller of the requested time limit and max_lease_time, or 0 if there is neither. */
uint64_t lease_time_limit(const struct lease *lease);

/* SPDX-License-Identifier: MIT */
/* Starts, stops, resets and closes a lease. */
#pragma once

#include "daemon/lease/lease.h"

/* Starts counting, once every entry is open. A failure is final. */
int lease_start(struct lease *lease, struct errmsg *errmsg);
void lease_set_counting(struct lease *lease, bool counting);
void lease_reset(struct lease *lease);

/* Closes the entries from `first` on and makes them queued again, after a grant has failed. */
void lease_withdraw(struct lease *lease, size_t first);

/* Harmless if the worker thread has no job for the lease. */
void lease_cancel_warm_up(struct lease *lease);

/* Releases all that the lease holds in the kernel, and keeps its rows. Every lease ends here. */
void lease_close(struct lease *lease);

/* The lease must be closed. */
void lease_free(struct lease *lease);

/* SPDX-License-Identifier: MIT */
/* Opens a lease's events on its target's threads, a few at each turn of the event loop. */
#pragma once

#include "daemon/lease/lease.h"

/*
 * The lease must have room and its kernel groups. Both return -EINPROGRESS, with `attach_at` set,
 * until the attach is done.
 */
int lease_start_attach(struct lease *lease, struct errmsg *errmsg);
int lease_continue_attach(struct lease *lease, struct errmsg *errmsg);

/*
 * These bracket the grant of a lease that takes over its predecessor's target; see begin_reopen()
 * in pmu/tasks.h. lease_end_reopen() returns -EINPROGRESS in the same way as the calls above.
 */
int lease_begin_reopen(const struct lease *lease, struct errmsg *errmsg);
int lease_end_reopen(struct lease *lease, struct errmsg *errmsg);

/* Opens a restored lease's trace anew, after a gap. A trace ends with the thread that opened it. */
int lease_reopen_trace(struct lease *lease, struct errmsg *errmsg);

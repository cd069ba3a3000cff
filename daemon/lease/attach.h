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

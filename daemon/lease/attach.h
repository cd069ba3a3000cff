/* SPDX-License-Identifier: MIT */
/* Opening a lease's events on its target's threads, a few at each turn of the event loop. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"

struct lease;

/* Once the lease has room. Both return -EINPROGRESS, with `attach_at` set, until it is done. */
int lease_start_attach(struct lease *lease, bool *may_wait, struct errmsg *errmsg);
int lease_go_on_attaching(struct lease *lease, bool *may_wait, struct errmsg *errmsg);

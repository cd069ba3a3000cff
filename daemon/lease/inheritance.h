/* SPDX-License-Identifier: MIT */
/*
 * Events that a child could not inherit.
 *
 * A fork runs the driver's initialisation again for each inherited event, with the rights of the
 * task that forks, and an error there fails the fork. Even a privileged target can give up its
 * rights later, so such an event is inherited only where the kernel would let any task open it.
 */
#pragma once

#include "daemon/lease/lease.h"

int lease_check_inheritance(const struct lease *lease, struct errmsg *errmsg);

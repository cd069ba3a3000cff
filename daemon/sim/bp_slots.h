/* SPDX-License-Identifier: MIT */
/* Debug registers. The kernel reserves one when a breakpoint is opened, and never multiplexes. */
#pragma once

#include "daemon/sim/state.h"

/* Returns -ENOSPC if no register is left. Both functions ignore events that are no breakpoints. */
int bp_slot_reserve(struct sim *sim, struct sim_event *event);
void bp_slot_release(struct sim *sim, struct sim_event *event);

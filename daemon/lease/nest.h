/* SPDX-License-Identifier: MIT */
/*
 * Which task leases count inside which, and which cgroup leases.
 *
 * An inherited lease reaches the descendants that were born after it was opened. That is judged
 * from each target's parent chain and start times, as they were when its own lease was asked for.
 * The chain of an orphan ends at whoever adopted it, so it counts as unrelated.
 */
#pragma once

#include "daemon/base/list.h"

struct stake;

/* Keep `bid.parent` right for every stake in `stakes`, which holds the new one and not the old. */
void nest_add(struct list *stakes, struct stake *stake);
void nest_remove(struct list *stakes, const struct stake *stake);

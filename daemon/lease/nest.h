/* SPDX-License-Identifier: MIT */
/*
 * Which task leases count inside which, and which cgroup leases.
 *
 * An inherited lease reaches the descendants that were born after it was opened. That is judged
 * from each target's parent chain and start times, as they were when its own lease was asked for.
 * The chain of an orphan ends at whoever adopted it, so it counts as unrelated.
 */
#pragma once

struct stake;

/* Keep `bid.parent` right for every stake of the pool, which holds this one during both calls. */
void nest_add(struct stake *stake);
void nest_remove(struct stake *stake);

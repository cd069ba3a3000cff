/* SPDX-License-Identifier: MIT */
/* Checks that the broker enables no more than fits, and leaves no counter idle that is wanted. */
#pragma once

#include "tests/unit/world.h"

/* Whether the client has an active lease that covers whatever is running on `cpu` now. */
bool world_lease_is_on(const struct world *world, const struct world_client *client, int cpu);

/* Checks that every event that the broker has enabled on a CPU has a counter. */
void world_check_room(struct world *world, const struct source *pmu, int cpu);

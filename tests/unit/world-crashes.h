/* SPDX-License-Identifier: MIT */
/* Makes a world's broker crash at random points, and stay down for a while. */
#pragma once

#include "tests/unit/world.h"

void world_start_crashes(struct world *world);

/* Call this before each step. */
void world_plan_crash(struct world *world);

/* Restarts the broker once more, and checks every lease's rows. */
void world_end_crashes(struct world *world);

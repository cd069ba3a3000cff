/* SPDX-License-Identifier: MIT */
/* Takes a world's random steps. */
#pragma once

#include "tests/unit/world.h"

/* Runs one seed from start to end. `events` lists the events to choose from, and ends with NULL. */
void world_run(struct world *world, const char *machine, const char *const *events, uint64_t seed,
               unsigned features);

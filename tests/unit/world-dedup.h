/* SPDX-License-Identifier: MIT */
/* Hiding duplicates must change no decision: a plan with them has to agree with one without. */
#pragma once

#include "tests/unit/world.h"

void world_check_dedup(struct world *world, struct pool *pool);

/* SPDX-License-Identifier: MIT */
/* Works out what each lease should have counted, and compares the lease's rows with that. */
#pragma once

#include "tests/unit/world.h"

/* Lets time pass, and adds what happened meanwhile to each client's true counts. */
void world_pass_time(struct world *world, uint64_t nanoseconds);

/* Does the same while no broker is running. */
void world_pass_downtime(struct world *world, uint64_t nanoseconds);

void world_check_rows(struct world *world, struct world_client *client);

/* Runs the checks that follow every step. */
void world_check_machine(struct world *world);

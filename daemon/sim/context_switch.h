/* SPDX-License-Identifier: MIT */
/* A context switch, with everything in the simulated kernel that hooks into it. */
#pragma once

#include "daemon/sim/state.h"

/* Puts the CPU's running task to sleep and runs `task`. A NULL `task` leaves the CPU idle. */
void sim_context_switch(struct sim *sim, struct sched *sched, struct sim_task *task);

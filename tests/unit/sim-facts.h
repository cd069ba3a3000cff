/* SPDX-License-Identifier: MIT */
/* Implements machine_facts for the simulator. This needs no Criterion, so a fuzzer can link it. */
#pragma once

#include "daemon/restart/recovery.h"

/* Claims the targets, samplers and BPF totals that the simulator has kept through a crash. */
extern const struct machine_facts sim_facts;

/* Reads the same records on a new simulator, and opens an object like each that they name. */
extern const struct machine_facts sim_stand_in_facts;

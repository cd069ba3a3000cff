/* SPDX-License-Identifier: MIT */
/*
 * The made-up code that every simulated task executes: one loop of calls, jumps and returns. Each
 * address encodes the thread and the kind of branch, so a test can tell where a sample came from.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/base/time.h"
#include "pmuclient.h"

/* Branches are far rarer than in real code, so that a test can see stale entries in a recorder. */
#define SIM_BRANCH_INTERVAL (20 * MICROSECOND)

enum {
    SIM_BRANCHES = 16,      /* entries in a branch recorder */
    SIM_LOOP_BRANCHES = 11, /* branches in one round of the loop */
};

/* Returns the instruction pointer of thread `tid` after `ran` nanoseconds of running time. */
uint64_t sim_code_address(pid_t tid, uint64_t ran, bool in_kernel);

/* Returns branch number `index` of the loop, as thread `tid` takes it. */
struct pmuc_branch sim_code_branch(pid_t tid, size_t index);

/* Returns the thread that an address belongs to. */
pid_t sim_address_thread(uint64_t address);

/* Whether the branch that starts or ends at `address` passes a branch filter. */
bool sim_address_passes(uint64_t address, uint32_t filter);

/* Returns the stack depth of a call or a return, from 1 for the outermost; 0 for other branches. */
unsigned sim_address_depth(uint64_t address);

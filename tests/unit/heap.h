/* SPDX-License-Identifier: MIT */
/*
 * Counts and fails the allocations of everything that is linked into the unit tests, the simulator
 * included. The linker's --wrap puts it in front of the allocator, which may be ASan's.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Allocations less frees, by this thread. Only the difference between two calls means anything. */
long heap_blocks(void);

/* This thread's allocation after the next `allocations` fails; if `lasting`, all later ones too. */
void heap_fail_after(unsigned allocations, bool lasting);

/* Disarms that, and says whether it had happened. */
bool heap_stop_failing(void);

/*
 * These stand in for a process's exit. After heap_track(), this thread's new blocks are listed.
 * heap_sweep() frees those that are left and ends the tracking. It returns how many of them are
 * newer than the last heap_abandon().
 */
void heap_track(void);
void heap_abandon(void);
size_t heap_sweep(void);

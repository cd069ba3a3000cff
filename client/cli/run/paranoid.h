/* SPDX-License-Identifier: MIT */
/* What kernel.perf_event_paranoid lets this user do, and how to hide it from a tool. */
#pragma once

#include <stdbool.h>

int paranoid_level(void);

/* Asks the kernel whether this user may open an event of that scope and mode by themselves. */
bool paranoid_allows(bool cpu_wide, bool kernel_mode);

/* PAPI and LIKWID read the level, and above 2 they give up without calling perf_event_open. */
bool paranoid_needs_mask(void);

/*
 * Makes the level read 2 for this process and its descendants, in a mount namespace of their own.
 * After a failure the process may be in a useless user namespace, and must exit.
 */
int paranoid_mask(void);

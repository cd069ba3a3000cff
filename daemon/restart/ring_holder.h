/* SPDX-License-Identifier: MIT */
/*
 * The kernel empties a perf ring at its last unmapping. The ring holder is a process that shares
 * the serving process's memory and only sleeps, so every ring stays mapped when that process ends.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts a holder as a child of the keeper. The kernel stores a pidfd of it in `*pidfd`. */
int ring_holder_start(int32_t *pidfd);

/* Kills a holder, unless `*pidfd` is -1. With `wait`, its mappings are gone on return. */
void ring_holder_end(int32_t *pidfd, bool wait);

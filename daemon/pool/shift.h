/* SPDX-License-Identifier: MIT */
/*
 * Keeps the kernel's rotation out of step with the timer tick.
 *
 * The rotation timer expires on a fixed grid. With a rotation every 1 ms and a tick every 4 ms, the
 * same one of 2 or 4 packs would see every tick, and kernel-mode estimates would be wrong in every
 * pack. So after each read a dummy group joins the rotation for a moment; this is a shift. The
 * dummy spends one interval at the head of the list, which delays the packs by that interval.
 */
#pragma once

#include "daemon/pool/pool.h"

/* Enables the dummies, and sets the pool's `shift_ends_at`. Call this at the start of a slice. */
void pool_start_shift(struct pool *pool);

/* Disables the dummies, if they are enabled. */
void pool_end_shift(struct pool *pool);

/*
 * Makes the kernel schedule a task's groups again if it has just stopped rotating them. A group
 * that was waiting would otherwise stay off until the next rotation.
 */
void pool_entry_refill(const struct pool_entry *entry);

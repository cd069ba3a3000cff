/* SPDX-License-Identifier: MIT */
/*
 * Packs a lease's event groups into larger kernel groups.
 *
 * The kernel moves one group to the back of its list at each rotation. Twelve single events on six
 * counters are each off for six rotations in a row. As two groups of six, each is off for one.
 * Shorter gaps give better estimates.
 */
#pragma once

#include <stddef.h>

#include "daemon/arbiter/load.h"

/*
 * Assigns `n` groups to packs, for rotation on the counters that `guaranteed` leaves free. Each
 * pack is a run of adjacent groups. Returns the number of packs, or -ENOMEM.
 */
int pack_groups(const struct load *groups, size_t n, const struct load *guaranteed,
                const struct counter_model *model, size_t *pack_of);

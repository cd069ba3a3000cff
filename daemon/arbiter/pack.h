/* SPDX-License-Identifier: MIT */
/*
 * Packing a lease's groups into larger kernel groups.
 *
 * The kernel moves one group to the back of its queue at each tick. Twelve lone events on six
 * counters are each off for six ticks in a row; as two groups of six, for one. Shorter gaps make
 * better estimates.
 */
#pragma once

#include "daemon/arbiter/load.h"

/*
 * Numbers the packs for `n` groups that rotate on the counters which `firm` leaves. Each pack is a
 * run of adjacent groups. Returns how many packs there are, or -ENOMEM.
 */
int pack_groups(const struct load *groups, size_t n, const struct load *firm,
                const struct counter_model *model, size_t *pack_of);

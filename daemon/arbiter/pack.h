/* SPDX-License-Identifier: MIT */
/*
 * Packs event groups into larger kernel groups.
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

/* Adds each of `n` groups, in order, to the pack that has the fewest events so far. */
void pack_evenly(const struct load *groups, size_t n, struct load *packs, size_t n_packs,
                 size_t *pack_of);

/*
 * Returns how many events of the constraint `pad` make the pack take more than half of the free
 * counters that such events can use. Two packs with that padding cannot run together.
 */
unsigned pack_count_pads(const struct load *pack, unsigned pad, const struct load *guaranteed,
                         const struct counter_model *model);

/* Gives the part of the time for which the kernel's rotation runs each of `n` packs. */
void pack_predict_coverage(const struct load *packs, size_t n, const struct load *guaranteed,
                           const struct counter_model *model, double *coverage);

/* SPDX-License-Identifier: MIT */
/*
 * What a PMU can count at once, learnt by asking the kernel.
 *
 * The kernel will say whether a set of events could be one group, which is its own matching of
 * events to counters. So an unknown CPU needs no table. An event that fits exactly as often as a
 * plain one is plain; any other gets a kind of its own, and each load with kinds is put to the
 * kernel once.
 */
#pragma once

#include "daemon/arbiter/load.h"
#include "daemon/base/table.h"
#include "daemon/pmu/pmu.h"

enum {
    KINDS_MAX = 16384,
    ANSWERS_MAX = 4096,
};

struct kinds {
    struct gauge gauge;
    struct pmu *pmu;
    int cpu;                /* an online CPU that has this PMU */
    struct encoding filler; /* a plain event */

    struct kind **known; /* by kind, less 1 */
    size_t n_known;
    struct table by_encoding;
    struct answer *answers;
};

void kinds_init(struct kinds *kinds, struct pmu *pmu);
void kinds_clear(struct kinds *kinds);

/*
 * Takes a reference to an event's kind. `leader` leads its group, or is NULL; `bound` says that the
 * event counts only under that leader. Fails with the kernel's errno if it cannot be opened.
 */
int kinds_take(struct kinds *kinds, const struct encoding *event, const struct encoding *leader,
               uint16_t *number, bool *bound);

void kinds_release(struct kinds *kinds, const struct load *load);

/* Whether an errno from perf_event_open means "this machine cannot count that". */
bool errno_is_unsupported(int error);

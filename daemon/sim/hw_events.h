/* SPDX-License-Identifier: MIT */
/* Assigns the counters of one PMU on one CPU to events, like the kernel's cpu_hw_events. */
#pragma once

#include "daemon/sim/constraint.h"

enum {
    HW_EVENTS_MAX = 64,
};

/* An empty PMU has `pmu` set and every other field zero. */
struct hw_events {
    const struct pmu_model *pmu;
    uint64_t broken; /* mask of the counters that are never assigned */
    uint64_t used;
    size_t n;
    const struct event_constraint *constraints[HW_EVENTS_MAX];
    uint64_t held[HW_EVENTS_MAX]; /* for each event, the mask of its counters */
};

/* Assigns a counter, and keeps the pointer. Returns false, adding nothing, if there is no room. */
bool hw_events_add(struct hw_events *hw_events, struct event_constraint *constraint);

/* Frees the event's counter, if it has one. */
void hw_events_remove(struct hw_events *hw_events, const struct event_constraint *constraint);

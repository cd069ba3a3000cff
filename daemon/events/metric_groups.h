/* SPDX-License-Identifier: MIT */
/*
 * Makes one event list for several metrics. A metric's events on one PMU form a weak group, so that
 * a ratio compares counts of the same moments. Metrics share a group if one has all of the other's
 * events, if the two overlap and are small together, or if all the PMU's events fit at once.
 */
#pragma once

#include "daemon/events/event.h"

/* One metric's need for one event. Equal events must have the same pointer. */
struct event_use {
    const struct event *event;
    size_t metric; /* a metric's uses are adjacent */
    bool is_ungrouped;
    size_t position; /* the result: the event's index in the list */
};

struct metric_grouping {
    struct event_use *uses;
    size_t n_uses;
    unsigned room; /* the core PMU's free counters, or 0 if they are not known */
    bool shares;   /* metrics may share events */
};

/* Gives the list, which the caller frees, and returns the number of its events or -ENOMEM. */
int metric_groups_form(const struct metric_grouping *grouping, char **events);

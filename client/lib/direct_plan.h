/* SPDX-License-Identifier: MIT */
/* Decides whether a thread can count an event list itself, and in which groups. */
#pragma once

#include "client/lib/conn.h"

/* A direct lease has a group on each core type that it counts on, and every group has every event.
 */
struct direct_plan {
    struct pmuc_snapshot *encodings;
    const char *obstacle; /* why the broker must count the events, or NULL */
    bool needs_counters;
    bool is_hybrid;
    size_t n_events, n_groups;
};

/* After a success, the caller frees `encodings`. */
int direct_plan_make(struct direct_plan *plan, struct pmuc_conn *conn, const char *events);

const struct pmuc_encoding *direct_plan_encoding(const struct direct_plan *plan, size_t event,
                                                 size_t group);

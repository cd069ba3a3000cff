/* SPDX-License-Identifier: MIT */
/* Divides an event list into parts that one lease can serve: by cgroup, and by what :D pins. */
#pragma once

#include "client/cli/run/cgroup_flags.h"

struct split_part {
    char *events;
    const char *cgroup; /* the pairing's, or NULL */
    bool pinned;
    /* For each of its events, the place in the user's list. NULL if the list is whole. */
    uint32_t *positions;
    size_t n_positions;
};

struct split {
    struct split_part *parts; /* the pinned ones first, since they may be refused */
    size_t n_parts;
};

/* Asks the broker only if the list may need dividing. Call split_clear() whatever the result. */
int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct cgroup_flags *cgroup_flags);

/* The place in the user's list of the part's event number `event`. */
uint32_t split_position(const struct split_part *part, uint32_t event);

void split_clear(struct split *split);

/* SPDX-License-Identifier: MIT */
/* A lease has one mode and one cgroup, so an event list is divided into parts by :D and by -G. */
#pragma once

#include "client/cli/run/cgroup_flags.h"

struct split_part {
    char *events;
    const char *cgroup; /* points into struct cgroup_flags, or is NULL */
    bool pinned;
    /* The index in the user's list of each event of this part. NULL if the list is undivided. */
    uint32_t *positions;
    size_t n_positions;
};

struct split {
    struct split_part *parts; /* pinned parts come first, since the broker may refuse them */
    size_t n_parts;
};

/* Asks the broker only if the list may need dividing. Call split_clear() whatever the result. */
int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct cgroup_flags *cgroup_flags);

/* Converts an event's index in the part to its index in the user's list. */
uint32_t split_position(const struct split_part *part, uint32_t event);

void split_clear(struct split *split);

/* SPDX-License-Identifier: MIT */
/* Divides an event list into the groups that :D pins and the rest. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct split_part {
    char *events;
    bool pinned; /* by :D */
    /* For each of its events, the place in the user's list. NULL if the list is whole. */
    uint32_t *places;
    size_t n_places;
};

struct split {
    struct split_part parts[2]; /* the pinned one first, since it is the one that may be refused */
    size_t n_parts;
};

/* Asks the broker only if the list may have a :D. Call split_clear() whatever the result. */
int split_events(struct split *split, struct pmuc_conn *conn, const char *events);

/* One part, which is the list as it is. */
void split_keep_whole(struct split *split, const char *events);

/* The place in the user's list of the part's event number `event`. */
uint32_t split_place(const struct split_part *part, uint32_t event);

void split_clear(struct split *split);

/* SPDX-License-Identifier: MIT */
/* A lease has one mode and one cgroup, so an event list is divided into parts by :D and by -G. */
#pragma once

#include "client/cli/measure/target_options.h"

/* A list as the broker parses it. Of an event's encodings, one for each PMU, the first is kept. */
struct parsed_events {
    struct pmuc_snapshot *snapshot; /* owns the strings of `items` */
    struct pmuc_encoding *items;
    size_t count;
};

/* Call parsed_events_clear() whatever the result. */
int parsed_events_fetch(struct parsed_events *parsed, struct pmuc_conn *conn, const char *text);
void parsed_events_clear(struct parsed_events *parsed);

struct split_part {
    char *events;
    char *filters;      /* as in struct pmuc_request; NULL without --filter */
    const char *cgroup; /* points into split.cgroups, or is NULL */
    bool pinned;
    /* Each event's index in the user's list, or NULL if the part keeps the user's indexes. */
    uint32_t *positions;
    size_t n_positions;
    struct rewritten *rewritten; /* as many as `positions` */
};

struct split {
    struct split_part *parts; /* pinned parts come first, since the broker may refuse them */
    size_t n_parts;
    char **cgroups; /* indexed by event; NULL if -G gives the event no cgroup */
    size_t n_cgroups;
    char **filters; /* indexed by event; NULL if the event has no filter */
    size_t n_filters;
};

/* `target` has the flags -G and --filter. Call split_clear() whatever the result. */
int split_events(struct split *split, struct pmuc_conn *conn, const struct pmuc_request *request,
                 const struct target_options *target);

/* Converts an event's index in the part to its index in the user's list. */
uint32_t split_position(const struct split_part *part, uint32_t event);

/* Gives a row of the part's lease the index, name and cgroup that it has in the user's list. */
void split_translate_row(const struct split_part *part, struct pmuc_count *row);

void split_clear(struct split *split);

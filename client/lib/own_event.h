/* SPDX-License-Identifier: MIT */
/* Perf events that the calling thread opens on itself, in a pinned group, for a direct lease. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "pmuclient.h"

enum {
    OWN_GROUP_MAX = 32,
};

struct own_event {
    int fd;
    struct perf_event_mmap_page *page; /* NULL if the event has no register to read */
    uint64_t value;                    /* from the last own_group_read() */
};

struct own_group {
    uint64_t time; /* time_running, from the last own_group_read() */
    size_t n;
    struct own_event events[OWN_GROUP_MAX]; /* the first is the leader */
};

/*
 * Opens an event in the group, which stays disabled. `user_only` overrides the encoding's exclude
 * bits. Returns 0 or perf_event_open's negative errno.
 */
int own_group_add(struct own_group *group, const struct pmuc_encoding *encoding, bool user_only);

void own_group_start(const struct own_group *group);

/* In a forked child `is_ours` is false: the mappings are absent, and the parent needs the events.
 */
void own_group_close(struct own_group *group, bool is_ours);

/* If the group has lost its counters, this re-enables it, reads it if it can, and returns false. */
bool own_group_read(struct own_group *group);

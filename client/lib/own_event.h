/* SPDX-License-Identifier: MIT */
/* A perf event that the calling thread opens on itself, in a pinned group, for a direct lease. */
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
};

struct own_reading {
    uint64_t value;
    uint64_t time; /* time_running */
};

/*
 * Opens the event in `leader`'s group, or as a disabled leader if that is NULL. `user_only`
 * overrides the encoding's exclude bits. Returns 0 or perf_event_open's negative errno.
 */
int own_event_open(struct own_event *event, const struct pmuc_encoding *encoding, bool user_only,
                   const struct own_event *leader);

void own_group_start(const struct own_event *leader);

/* In a forked child `is_ours` is false: the mapping is absent, and the parent needs the event. */
void own_event_close(struct own_event *event, bool is_ours);

/* Tells whether a page's index is Intel's PERF_METRICS, which only the kernel can decode. */
static inline bool own_index_is_metrics(uint32_t index)
{
    return index && (index - 1) >> 29 & 1;
}

/* Call it only on the event's thread. Returns false if the register cannot be read just now. */
bool own_event_read_register(const struct own_event *event, struct own_reading *reading);

/* Reads all `n` events. If the group has lost its counters, re-enables it and returns false. */
bool own_group_read(const struct own_event *leader, struct own_reading *readings, size_t n);

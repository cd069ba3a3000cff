/* SPDX-License-Identifier: MIT */
/*
 * A perf event of the calling thread's own, in a pinned group; read from its register where the
 * kernel allows.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "pmuclient.h"

enum {
    OWN_GROUP_MAX = 32,
};

struct own_event {
    int fd;
    struct perf_event_mmap_page *page; /* NULL if it has no register to read */
};

struct own_reading {
    uint64_t value;
    uint64_t time; /* for which it has been counting */
};

/*
 * Joins `leader`, or is a stopped leader if that is NULL. `user_only` overrides the encoding's
 * levels. Gives the errno of perf_event_open.
 */
int own_event_open(struct own_event *event, const struct pmuc_encoding *encoding, bool user_only,
                   const struct own_event *leader);

void own_group_start(const struct own_event *leader);

/* In a forked child only the descriptor is there, and the event is still the parent's. */
void own_event_close(struct own_event *event, bool is_ours);

/* Whether a page's index names Intel's PERF_METRICS, whose events only the kernel can read. */
static inline bool own_index_is_metrics(uint32_t index)
{
    return index && (index - 1) >> 29 & 1;
}

/* Only on the event's thread. False if the register cannot be read just now. */
bool own_event_read_register(const struct own_event *event, struct own_reading *reading);

/*
 * All `n` events, by one system call. False if they have lost their counters; they are then started
 * again.
 */
bool own_group_read(const struct own_event *leader, struct own_reading *readings, size_t n);

/* SPDX-License-Identifier: MIT */
/* One perf event of the calling thread's own, read from its register where the kernel allows. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>

#include "pmuclient.h"

struct own_event {
    int fd;
    struct perf_event_mmap_page *page; /* NULL if it has no register to read */
};

struct own_reading {
    uint64_t value;
    uint64_t time; /* for which it has been counting */
};

/* Pinned. `user_only` overrides the encoding's levels. Gives the errno of perf_event_open. */
int own_event_open(struct own_event *event, const struct pmuc_encoding *encoding, bool user_only);

/* In a forked child only the descriptor is there, and the event is still the parent's. */
void own_event_close(struct own_event *event, bool is_ours);

/* Only on the event's thread. False if the register cannot be read just now. */
bool own_event_read_register(const struct own_event *event, struct own_reading *reading);

/* By system call. False if it has lost its counter; it is then asked for again. */
bool own_event_read(const struct own_event *event, struct own_reading *reading);

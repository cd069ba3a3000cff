/* SPDX-License-Identifier: MIT */
/* Equal CPU-wide groups, whoever asks for them, have one twin, and one member on each CPU. */
#pragma once

#include "daemon/lease/kgroup.h"

struct twins {
    struct table by_events;
    struct table members; /* by twin and CPU */
    uint64_t last_key;
};

struct twin {
    struct table_entry entry;
    uint64_t key; /* never 0, and never used again */
    unsigned references;
    struct wiring *wiring; /* while some cgroup lease has it metered */
    size_t n_events;
    struct encoding encodings[];
};

/* These return NULL when out of memory; the releases accept NULL. */
struct twin *twins_take(struct twins *twins, const struct encoding *encodings, size_t n);
void twins_release(struct twins *twins, struct twin *twin);

struct member *twins_take_member(struct twins *twins, const struct twin *twin, int cpu);
void twins_release_member(struct twins *twins, struct member *member);

/* SPDX-License-Identifier: MIT */
/* The seeded workloads that every bed runs: when the signal is on, and where it is in the list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PATTERN_PHASES_MAX = 4096, /* 1.5 s of the shortest phases that the dice can give */
    PATTERN_EVENTS = 12,
    SIGNAL_CODE = 0x08,      /* Arm's instructions */
    FIRST_PLAIN_CODE = 0x40, /* the first of the raw codes that only take a general counter */
    RIVAL_CODE = 0x50,
};

struct phase {
    uint64_t length;
    bool is_busy;
};

struct pattern {
    const char *family;
    uint64_t length;
    unsigned draw;       /* modulo the number of events, the signal's position */
    bool rival_is_first; /* which of two competing leases is the older */
    size_t n_phases;
    struct phase phases[PATTERN_PHASES_MAX];
};

struct event_text {
    char text[512];
};

void pattern_make(struct pattern *pattern, unsigned seed);

/* The measured event among the others, as single events or `packed` into two groups. */
const char *pattern_events(const struct pattern *pattern, const char *signal, bool packed,
                           struct event_text *list);
const char *pattern_rival_events(struct event_text *list);

/* Exits with a message unless `text` is a whole number. */
unsigned argument_number(const char *text);

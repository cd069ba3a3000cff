/* SPDX-License-Identifier: MIT */
/* The seeded workloads that every bed runs: when the signal is on, and where it is in the list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PATTERN_PHASES_MAX = 4096, /* 1.5 s of the shortest phases that the dice can give */
};

struct phase {
    uint64_t length;
    bool is_busy;
};

struct pattern {
    const char *family;
    uint64_t length;
    unsigned draws[2]; /* modulo the number of events, the signal's position in two lists */
    size_t n_phases;
    struct phase phases[PATTERN_PHASES_MAX];
};

void pattern_make(struct pattern *pattern, unsigned seed);

/* Exits with a message unless `text` is a whole number. */
unsigned argument_number(const char *text);

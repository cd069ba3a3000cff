/* SPDX-License-Identifier: MIT */
/*
 * A load is a multiset of events that want one PMU at one instant, and a gauge says whether the
 * PMU can match them all to counters.
 *
 * Most events are plain: any general-purpose counter will do, and only their number matters. Each
 * of the others (a fixed counter, a few counters only, a pair, an extra register) has a kind, a
 * number whose meaning only the gauge knows.
 *
 * A CPU also has one branch recorder, which serves any number of events if they have one filter.
 * That is not left to the gauge: AMD's and Arm's drivers accept any mixture.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    KIND_PLAIN = 0,
    LOAD_KINDS_MAX = 38, /* more than any PMU has counters */

    FILTER_HELD = UINT16_MAX - 1, /* an unknown filter, which equals no other */
    FILTER_CLASH = UINT16_MAX,
};

/* All zero is the empty load. Equal loads have equal bytes. */
struct load {
    uint16_t plain;
    uint16_t filter; /* of branches; 0 leaves the recorder alone */
    uint16_t n_kinds;
    uint16_t kinds[LOAD_KINDS_MAX]; /* ascending */
};

struct gauge {
    unsigned counters; /* how many plain events fit */
    /* Asked only about a load with kinds. The same load always gets the same answer. */
    bool (*matches)(struct gauge *gauge, const struct load *load);
};

static inline uint16_t filters_merge(uint16_t a, uint16_t b)
{
    if (!a || !b)
        return a | b;
    return a == b && a != FILTER_HELD ? a : FILTER_CLASH;
}

void load_add_plain(struct load *load, unsigned n);
void load_add_kind(struct load *load, uint16_t kind);
void load_add(struct load *load, const struct load *other);
unsigned load_size(const struct load *load);
bool load_equal(const struct load *a, const struct load *b);

bool load_fits(const struct load *load, struct gauge *gauge);
bool load_fits_with(const struct load *load, const struct load *other, struct gauge *gauge);

/* How many more plain events would fit; 0 also if the load itself does not. */
unsigned load_spare(const struct load *load, struct gauge *gauge);

/* How many general-purpose counters the load takes by itself; its size, if it does not fit. */
unsigned load_cost(const struct load *load, struct gauge *gauge);

/* SPDX-License-Identifier: MIT */
/*
 * A load is everything that wants one PMU at one instant: the events of leases, the events of
 * outsiders, and counters that are held for unknown events.
 *
 * A CPU also has one branch recorder, which serves any number of events that have the same filter.
 * AMD's and Arm's drivers accept a mixture of filters, so the load detects a clash itself.
 */
#pragma once

#include "daemon/arbiter/counter_model.h"

enum {
    LOAD_VALUES_MAX = 6, /* no PMU has this many extra registers */

    FILTER_HELD = UINT16_MAX - 1, /* an unknown filter, which equals no other */
    FILTER_CLASH = UINT16_MAX,
};

/* The counters and extra registers that outsiders, such as the NMI watchdog, have pinned. */
struct taken {
    uint8_t events[CONSTRAINTS_MAX];      /* by constraint */
    uint8_t registers[REGISTER_SETS_MAX]; /* by set */
};

/* All zero is the empty load. The struct has no padding, and equal loads have equal bytes. */
struct load {
    uint64_t values[LOAD_VALUES_MAX];    /* distinct values for extra registers, in order */
    uint8_t value_sets[LOAD_VALUES_MAX]; /* the register set that each value is for */
    uint8_t n_values;                    /* LOAD_VALUES_MAX + 1 if there are too many */
    /* If set, the hold also keeps every fixed counter that outsiders have not taken. */
    bool holds_fixed;
    /* A hold keeps room for this many events of any kind, in each counter and register set. */
    uint16_t held;
    uint16_t filter;                 /* the branch filter; 0 if the recorder is not used */
    uint8_t events[CONSTRAINTS_MAX]; /* by constraint; a count stops at 255 */
    struct taken taken;
};

static inline uint16_t filters_merge(uint16_t a, uint16_t b)
{
    if (!a || !b)
        return a | b;
    return a == b && a != FILTER_HELD ? a : FILTER_CLASH;
}

void load_add_events(struct load *load, unsigned constraint, unsigned n);
void load_add_value(struct load *load, unsigned register_set, uint64_t value);
void load_add(struct load *load, const struct load *other);

/* Counts the events and held counters, without those of outsiders. */
unsigned load_size(const struct load *load);
bool load_equal(const struct load *a, const struct load *b);

/* Returns whether some event needs a particular counter or an extra register. */
bool load_is_constrained(const struct load *load);

/* These return the free counters or registers of one set; negative if too many are wanted. */
int load_counters_left(const struct load *load, const struct counter_set *set,
                       const struct counter_model *model);
int load_registers_left(const struct load *load, unsigned set, const struct counter_model *model);

bool load_fits(const struct load *load, const struct counter_model *model);
bool load_fits_with(const struct load *load, const struct load *other,
                    const struct counter_model *model);

/* Returns how many more unconstrained events fit; 0 if the load itself does not fit. */
unsigned load_spare(const struct load *load, const struct counter_model *model);

/* Returns how many more copies of `event` fit. `event` must take a counter. */
unsigned load_spare_for(const struct load *load, const struct load *event,
                        const struct counter_model *model);

/* SPDX-License-Identifier: MIT */
/*
 * A load is everything that wants one PMU at one instant: leases' events, outsiders' events, and
 * counters that are held for events which the broker does not know.
 *
 * A CPU also has one branch recorder, which serves any number of events if they have one filter.
 * AMD's and Arm's drivers accept any mixture of filters, so the load keeps them apart itself.
 */
#pragma once

#include "daemon/arbiter/counter_model.h"

enum {
    LOAD_VALUES_MAX = 6, /* more than any PMU has extra registers */

    FILTER_HELD = UINT16_MAX - 1, /* an unknown filter, which equals no other */
    FILTER_CLASH = UINT16_MAX,
};

/* What neither a lease nor a hold can have, such as the NMI watchdog's counter. */
struct taken {
    uint8_t events[CONSTRAINTS_MAX];      /* by constraint */
    uint8_t registers[REGISTER_SETS_MAX]; /* by set */
};

/* All zero is the empty load. The struct has no padding, and equal loads have equal bytes. */
struct load {
    uint64_t values[LOAD_VALUES_MAX];    /* distinct values for extra registers, in order */
    uint8_t value_sets[LOAD_VALUES_MAX]; /* the set of registers that each is for */
    uint8_t n_values;                    /* LOAD_VALUES_MAX + 1 if there are too many */
    /* The hold also keeps every fixed counter that is not taken. */
    bool holds_fixed;
    /* Room for any so many events: as many counters of each set, and registers of each set. */
    uint16_t held;
    uint16_t filter;                 /* of branches; 0 leaves the recorder alone */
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

/* How many events and held counters it has, those of outsiders aside. */
unsigned load_size(const struct load *load);
bool load_equal(const struct load *a, const struct load *b);

/* Whether an event of the load needs more than just some general counter. */
bool load_is_constrained(const struct load *load);

/* How many counters or registers of one set the load leaves; negative if it wants too many. */
int load_counters_left(const struct load *load, const struct counter_set *set,
                       const struct counter_model *model);
int load_registers_left(const struct load *load, unsigned set, const struct counter_model *model);

bool load_fits(const struct load *load, const struct counter_model *model);
bool load_fits_with(const struct load *load, const struct load *other,
                    const struct counter_model *model);

/* How many more unconstrained events would fit; 0 also if the load itself does not. */
unsigned load_spare(const struct load *load, const struct counter_model *model);

/* How many more copies of `event`, a load that takes a counter, would fit. */
unsigned load_spare_for(const struct load *load, const struct load *event,
                        const struct counter_model *model);

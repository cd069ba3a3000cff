/* SPDX-License-Identifier: MIT */
/*
 * A PMU's counters and extra registers, and the constraints that its events are known to have.
 *
 * Events can be matched to counters unless some set of counters is wanted by more events than it
 * has members (Hall's theorem). Only unions of overlapping constraints can be short, so the model
 * lists those sets. Admission tests each of them, and flexible leases divide each of them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    UNCONSTRAINED = 0, /* the constraint of an event that can use every general counter */
    CONSTRAINTS_MAX = 16,
    COUNTER_SETS_MAX = 160,
    REGISTER_SETS_MAX = 4,
    FIRST_FIXED_COUNTER = 32, /* in a mask of counters, the fixed ones start at this bit */
};

#define FIXED_COUNTERS (UINT64_MAX << FIRST_FIXED_COUNTER)

struct constraint {
    uint64_t counters; /* the event needs one of the counters in this mask */
    bool paired;       /* on general counters, the event takes two */
};

struct counter_set {
    uint64_t counters;
    uint16_t confined; /* a bit for each constraint that allows no counter outside the set */
    uint8_t size;
};

struct counter_model {
    unsigned counters; /* how many general counters the PMU has */
    struct constraint constraints[CONSTRAINTS_MAX];
    unsigned n_constraints;
    struct counter_set sets[COUNTER_SETS_MAX]; /* smallest first */
    unsigned n_sets;
    /* The size of each set of extra registers. Events with one value share one register. */
    uint8_t registers[REGISTER_SETS_MAX];
    unsigned n_register_sets;
};

void counter_model_init(struct counter_model *model, unsigned counters);

/* Returns the constraint's number, or -ENOSPC if it is new and the model is full. */
int counter_model_add(struct counter_model *model, struct constraint constraint);

static inline bool counter_set_confines(const struct counter_set *set, unsigned constraint)
{
    return set->confined >> constraint & 1;
}

/* SPDX-License-Identifier: MIT */
/*
 * The driver's part of perf_event_open: finds the PMU that takes an encoding, the counters and
 * registers that the event may use there, and the rate at which it counts.
 */
#pragma once

#include "daemon/sim/machine.h"

/* The kinds of debug register. */
enum slot_type {
    SLOT_DATA,
    SLOT_INSTRUCTION,
    SLOT_TYPES,
};

struct event_constraint {
    const struct pmu_model *pmu;     /* NULL for software events and breakpoints */
    const struct named_event *named; /* NULL if the machine file does not name the event */
    uint64_t counters;               /* mask of usable counters; 0 if the event needs none */
    uint64_t register_value;         /* what the event writes to its extra register */
    unsigned own_register;           /* as in struct named_event */
    /* The driver first tries the extra register that the event last had, as Intel's does. */
    unsigned register_index;
    uint64_t rate; /* events per microsecond of work */
    bool pair;     /* on general counters, the event takes an even counter and the next */
    bool uses_register;
    bool is_clock; /* the event counts nanoseconds, and `rate` does not apply */
    bool is_breakpoint;
    enum slot_type slot_type;
    enum encoding_role role;
    unsigned exclude;
    uint32_t branches; /* the branch filter, or 0 */
};

/* `cpu` may be -1. Returns the negative errno that perf_event_open would give. */
int event_constraint_find(struct event_constraint *constraint, const struct machine *machine,
                          const struct encoding *encoding, int cpu);

/* Returns the PMU that the event ties its group to, or NULL if the event can join any group. */
const struct pmu_model *event_constraint_hw_pmu(const struct event_constraint *constraint);

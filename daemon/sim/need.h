/* SPDX-License-Identifier: MIT */
/* What an encoding means on a machine: the driver's part of perf_event_open. */
#pragma once

#include "daemon/sim/machine.h"

enum debug_bank {
    DEBUG_WATCH,
    DEBUG_EXECUTE,
    DEBUG_BANKS,
};

struct need {
    const struct unit *unit; /* NULL for software events and breakpoints */
    const struct rule *rule; /* NULL if the file does not name it */
    uint64_t counters;       /* any one of these will do; 0 if it takes none */
    uint64_t register_value;
    unsigned own_register; /* as in struct rule */
    /* An event keeps to the register that it last had, even if the other one has its value. */
    unsigned register_index;
    uint64_t rate; /* events in each microsecond of work */
    bool pair;     /* on general counters it takes an even one and the next */
    bool uses_register;
    bool is_clock; /* counts nanoseconds instead */
    bool is_breakpoint;
    enum debug_bank debug_bank;
    enum encoding_role role;
    unsigned exclude;
    uint32_t branches;
};

/* `cpu` may be -1. Fails with the errno of perf_event_open. */
int need_find(struct need *need, const struct machine *machine, const struct encoding *encoding,
              int cpu);

/* The PMU that a group with this event belongs to. NULL: it can join any group. */
const struct unit *need_home(const struct need *need);

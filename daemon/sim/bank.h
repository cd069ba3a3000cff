/* SPDX-License-Identifier: MIT */
/* One PMU's counters in one place, and which event has which. */
#pragma once

#include "daemon/sim/need.h"

enum {
    BANK_MAX = 64,
};

/* With `unit` set and the rest zero, it is empty. */
struct bank {
    const struct unit *unit;
    uint64_t broken;
    uint64_t used;
    size_t n;
    const struct need *needs[BANK_MAX];
    uint64_t held[BANK_MAX];
};

/* Keeps the pointer. False, with the bank unchanged, if there is no room. */
bool bank_add(struct bank *bank, struct need *need);

/* Harmless if it is not there. */
void bank_remove(struct bank *bank, const struct need *need);

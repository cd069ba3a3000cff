/* SPDX-License-Identifier: MIT */
/* A client that takes leases at random, and then ends badly. */
#pragma once

#include <stdatomic.h>

#include "pmuclient.h"
#include "tests/unit/dice.h"

enum {
    SCOPES = PMUC_CGROUP + 1,
    MODES = PMUC_HOLD + 1,
    SCARCE_LISTS = 8,
};

/* In memory that all the soak's processes share. */
struct scoreboard {
    atomic_ulong grants[SCOPES][MODES];
    atomic_ulong refusals, samples;
    atomic_bool has_failed;
    char failure[1024];
};

struct playground {
    struct scoreboard *scores;
    pid_t witness;
    const char *cgroup;               /* has children that come and go, called "c" and a number */
    const char *scarce[SCARCE_LISTS]; /* event lists that need counters */
    const char *pool;                 /* theirs */
    bool whole_cpus_are_ours;         /* else those lists are only for tasks */
};

/* Never returns. */
void rowdy_run(const struct playground *ground, struct dice dice);

/* SPDX-License-Identifier: MIT */
/* A client that takes leases at random, and then exits without cleaning up. */
#pragma once

#include <stdatomic.h>

#include "pmuclient.h"
#include "tests/unit/dice.h"

enum {
    SCOPES = PMUC_CGROUP + 1,
    MODES = PMUC_HOLD + 1,
    SCARCE_LISTS = 8,
};

/* This struct is in memory that all the soak's processes share. */
struct soak_stats {
    atomic_ulong grants[SCOPES][MODES];
    atomic_ulong refusals, samples;
    atomic_bool has_failed;
    char failure[1024];
};

struct soak_setup {
    struct soak_stats *stats;
    pid_t exact_target;
    const char *cgroup;               /* has children that come and go, named "c" and a number */
    const char *scarce[SCARCE_LISTS]; /* event lists that need counters */
    const char *pool;                 /* the pool that serves those lists */
    bool whole_cpus_are_ours;         /* if false, those lists are used only on tasks */
};

/* Never returns. */
void random_client_run(const struct soak_setup *soak, struct dice dice);

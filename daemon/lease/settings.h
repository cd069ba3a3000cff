/* SPDX-License-Identifier: MIT */
/* What the configuration tells the broker. */
#pragma once

#include <stddef.h>

#include "daemon/base/cpuset.h"

struct headroom {
    struct cpuset cpus;
    unsigned counters;
};

struct pool_settings {
    char name[64];             /* a pool's, or "core" for every core PMU */
    unsigned counters;         /* overrides the measurement unless it is 0 */
    unsigned flexible_reserve; /* counters that pins and holds may not take */
    struct headroom *headroom;
    size_t n_headroom;
};

struct settings {
    struct cpuset excluded_cpus;
    double slice_budget; /* the fraction of each sliced CPU that slicing may cost */
    struct pool_settings *pools;
    size_t n_pools;
};

#define SETTINGS_DEFAULT ((struct settings){.slice_budget = 0.01})

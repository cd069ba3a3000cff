/* SPDX-License-Identifier: MIT */
/*
 * Counting a pool's counters. The kernel publishes no number, and CPUID knows nothing of errata or
 * hypervisors. So the broker asks how large a group the kernel would accept or, where a driver
 * checks no group, tries how many pinned events run.
 */
#include <errno.h>
#include <fnmatch.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/broker.h"

enum {
    USER_ONLY = EXCLUDE_KERNEL | EXCLUDE_HV,
};

/* Uncore drivers whose group check says too little. A pin there proves itself when it is opened. */
static const struct {
    const char *name;
    unsigned counters;
    bool resets_at_open;
} known_drivers[] = {
    {"arm_cmn*", 8, false},    /* only 4 for one crosspoint, where all copies of an event are */
    {"arm_dmc620*", 8, false}, /* one event in a group */
    {"ali_drw*", 16, true},    /* likewise */
};

static struct encoding debug_filler(bool execute)
{
    return (struct encoding){
        .type = PERF_TYPE_BREAKPOINT,
        .bp_type = execute ? HW_BREAKPOINT_X : HW_BREAKPOINT_W,
        .config1 = 0x1000, /* below the lowest address that can be mapped */
        .config2 = execute ? sizeof(long) : 1,
        .exclude = USER_ONLY,
    };
}

bool debug_registers_are_split(struct pmu *pmu, int cpu)
{
    const struct encoding watch = debug_filler(false), execute = debug_filler(true);
    const struct pmu_site site = {.cpu = cpu};
    struct trial trial = {.n = 0};

    trial_add(&trial, &watch, POOL_COUNTERS_MAX);
    const int watches = pmu->ops->probe(pmu, trial.events, trial.n, site);
    if (watches <= 0)
        return false;
    trial.events[watches] = execute;
    return pmu->ops->probe(pmu, trial.events, (size_t)watches + 1, site) > watches;
}

/*
 * Any event that can use every general counter, and no other, will do as a filler. None of these
 * codes has a fixed counter on any known PMU, so the one that fits most often is unconstrained.
 * Returns how often, or a negative errno.
 */
static int pool_find_filler(struct pool *pool)
{
    static const uint64_t codes[] = {0xc5, 0x10, 0x01, 0x02, 0x00};
    struct constraints *constraints = &pool->constraints;
    struct encoding best = {0};
    size_t most = 0;

    for (size_t c = 0; c < COUNT_OF(codes) && (c < 3 || !most); c++) {
        struct trial trial = {.n = 0};
        int refusal = 0;

        constraints->filler = (struct encoding){
            .type = pool->source->type,
            .config = codes[c],
            .exclude = pool->kind == POOL_CORE ? USER_ONLY | EXCLUDE_GUEST : 0,
        };
        trial_add(&trial, &constraints->filler, POOL_COUNTERS_MAX);
        const size_t n = constraints_validate(constraints, &trial, &refusal);
        if (n < POOL_COUNTERS_MAX && !errno_is_unsupported(refusal) && refusal != -ENOSPC)
            return refusal;
        if (n > most) {
            most = n;
            best = constraints->filler;
        }
    }
    constraints->filler = best;
    return (int)most;
}

int pool_count_running(struct pool *pool)
{
    struct trial trial = {.n = 0};

    trial_add(&trial, &pool->constraints.filler, POOL_COUNTERS_MAX);
    const int ran = constraints_probe(&pool->constraints, &trial, pool->constraints.site.cpu);
    return errno_is_unsupported(ran) ? 0 : ran;
}

static int pool_count_counters(struct pool *pool)
{
    /* For a trace PMU, even a disabled event would keep its owner from opening. */
    if (pool->kind == POOL_TRACE || pool->kind == POOL_IBS)
        return 1;
    for (size_t d = 0; d < COUNT_OF(known_drivers); d++) {
        if (fnmatch(known_drivers[d].name, pool->name, 0) == 0) {
            pool->resets_at_open = known_drivers[d].resets_at_open;
            return (int)known_drivers[d].counters;
        }
    }
    if (pool->kind == POOL_DEBUG) {
        pool->constraints.filler = debug_filler(pool == pool->broker->execute_pool);
    } else {
        const int accepted = pool_find_filler(pool);

        pool->constraints.validates_groups = accepted > 0 && accepted < POOL_COUNTERS_MAX;
        /* A driver that takes only events of its own choosing has free-running counters. */
        if (accepted < POOL_COUNTERS_MAX)
            return accepted ? accepted : POOL_COUNTERS_MAX;
    }
    pool->runs_fillers = true;
    return pool_count_running(pool);
}

int pool_measure(struct pool *pool, struct errmsg *errmsg)
{
    if (pool->measured || pool->constraints.site.cpu < 0)
        return 0;
    const int counters = pool_count_counters(pool);
    if (counters < 0)
        return errmsg_explain_open(counters, errmsg);
    pool_invalidate(pool);
    counter_model_init(&pool->constraints.model, (unsigned)counters);
    pool->runs_fillers |= pool->kind == POOL_CORE;
    pool->measured = true;
    pool_find_first_outsiders(pool);
    return 0;
}

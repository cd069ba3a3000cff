/* SPDX-License-Identifier: MIT */
#include "daemon/pool/capacity.h"

#include <fnmatch.h>
#include <linux/hw_breakpoint.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/open_error.h"
#include "daemon/pool/outsiders.h"
#include "daemon/pool/probe.h"

enum {
    USER_ONLY = EXCLUDE_KERNEL | EXCLUDE_HV,
};

/* Group validation does not show these uncore drivers' counters, so the table gives them. */
static const struct {
    const char *name;
    unsigned counters;
    bool resets_at_open;
} known_drivers[] = {
    {"arm_cmn*", 8, false},    /* copies of one event share a crosspoint, which has only 4 */
    {"arm_dmc620*", 8, false}, /* allows one event in a group */
    {"ali_drw*", 16, true},    /* allows one event in a group */
};

static struct encoding debug_probe_event(bool execute)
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
    const struct encoding watch = debug_probe_event(false), execute = debug_probe_event(true);
    const struct pmu_site site = {.cpu = cpu};
    struct trial trial = trial_of(&watch, POOL_COUNTERS_MAX);
    const int watches = pmu->ops->probe(pmu, trial.events, trial.n, site);
    if (watches <= 0)
        return false;
    trial.events[watches] = execute;
    return pmu->ops->probe(pmu, trial.events, (size_t)watches + 1, site) > watches;
}

/*
 * Chooses the probe event, which must be able to use every general counter and no other. None of
 * these codes has a fixed counter on a known PMU, so the one that fits most often is unconstrained.
 * Returns how often it fits, or a negative errno.
 */
static int pool_find_probe_event(struct pool *pool)
{
    static const uint64_t codes[] = {0xc5, 0x10, 0x01, 0x02, 0x00};
    struct constraints *constraints = &pool->constraints;
    struct encoding best = {0};
    size_t most = 0;

    for (size_t c = 0; c < COUNT_OF(codes) && (c < 3 || !most); c++) {
        int refusal = 0;

        constraints->probe_event = (struct encoding){
            .type = pool->source->type,
            .config = codes[c],
            .exclude = pool->kind == POOL_CORE ? USER_ONLY | EXCLUDE_GUEST : 0,
        };
        const struct trial trial = trial_of(&constraints->probe_event, POOL_COUNTERS_MAX);
        const size_t n = constraints_validate(constraints, &trial, &refusal);
        if (n < POOL_COUNTERS_MAX && !errno_is_unsupported(refusal) && refusal != -ENOSPC)
            return refusal;
        if (n > most) {
            most = n;
            best = constraints->probe_event;
        }
    }
    constraints->probe_event = best;
    return (int)most;
}

static int pool_count_counters(struct pool *pool)
{
    /* A trace PMU is not probed: even a disabled event would keep its user from opening the PMU. */
    if (pool->kind == POOL_TRACE || pool->kind == POOL_IBS)
        return 1;
    for (size_t d = 0; d < COUNT_OF(known_drivers); d++) {
        if (fnmatch(known_drivers[d].name, pool->name, 0) == 0) {
            pool->resets_at_open = known_drivers[d].resets_at_open;
            return (int)known_drivers[d].counters;
        }
    }
    if (pool->kind == POOL_DEBUG) {
        pool->constraints.probe_event = debug_probe_event(pool->is_execute);
    } else {
        const int accepted = pool_find_probe_event(pool);

        pool->constraints.validates_groups = accepted > 0 && accepted < POOL_COUNTERS_MAX;
        /* A driver that takes only events of its own choosing has free-running counters. */
        if (accepted < POOL_COUNTERS_MAX)
            return accepted ? accepted : POOL_COUNTERS_MAX;
    }
    pool->can_run_probe_event = true;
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
    pool->can_run_probe_event |= pool->kind == POOL_CORE;
    pool->measured = true;
    pool_note_change(pool);
    pool_find_first_outsiders(pool);
    return 0;
}

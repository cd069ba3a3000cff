/* SPDX-License-Identifier: MIT */
#include "daemon/lease/pool.h"

#include <errno.h>
#include <stdio.h>

#include "daemon/arbiter/plan.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/nest.h"
#include "daemon/lease/stake.h"

int pool_new(struct pool **pool, struct broker *broker, const struct source *source,
             enum pool_kind kind, const char *name)
{
    struct pool *made = calloc(1, sizeof *made);
    int n_cpus = 0;

    cpuset_each(cpu, &broker->pmu->possible_cpus)
        n_cpus = cpu + 1;
    if (!made || !ARRAY_NEW(made->outside, (size_t)n_cpus)) {
        free(made);
        return -ENOMEM;
    }
    made->broker = broker;
    made->source = source;
    made->kind = kind;
    snprintf(made->name, sizeof made->name, "%s", name);
    list_init(&made->stakes);
    list_init(&made->in_play);
    constraints_init(&made->constraints, broker->pmu, kind == POOL_UNCORE);
    made->constraints.is_core = kind == POOL_CORE;
    made->market =
        (struct market){.model = &made->constraints.model, .by_open = kind == POOL_DEBUG};
    made->market_is_stale = true;
    made->next_slice_at = NEVER;
    made->pace.random = table_key(name, strlen(name));
    *pool = made;
    return 0;
}

static void pool_drop_market(struct pool *pool)
{
    free(TAKE(pool->market.bids));
    free(TAKE(pool->absentees));
    pool->market.n_bids = pool->n_absentees = 0;
    pool->market_is_stale = true;
}

void pool_free(struct pool *pool)
{
    plan_free(pool->plan);
    pool_drop_market(pool);
    constraints_clear(&pool->constraints);
    free(pool->outside);
    free(pool);
}

bool pool_is_called(const struct pool *pool, const char *name)
{
    return strcmp(name, pool->name) == 0 || (pool->kind == POOL_CORE && strcmp(name, "core") == 0);
}

void pool_invalidate(struct pool *pool)
{
    if (pool->plan)
        plan_charge(pool->plan, time_since(pool->charged_at, pmu_now(pool->broker->pmu)));
    plan_free(TAKE(pool->plan));
    pool_drop_market(pool);
    pool->plan_is_stale = true;
    pool->broker->unsettled = true;
}

/* Pools only ever gain CPUs, since leases may be waiting for an offline one to return. */
void pool_update_cpus(struct pool *pool)
{
    const struct broker *broker = pool->broker;
    struct cpuset cpus = broker->pmu->possible_cpus;

    if (pool->kind == POOL_UNCORE || pool->is_hybrid)
        cpuset_intersect(&cpus, &pool->source->cpus);
    pool_invalidate(pool);
    cpuset_unite(&pool->market.cpus, &cpus);
    cpuset_intersect(&cpus, &broker->usable_cpus);
    pool->constraints.site.cpu = cpuset_next(&cpus, -1);
}

void pool_add_stake(struct pool *pool, struct stake *stake)
{
    pool_invalidate(pool);
    list_append(&pool->stakes, &stake->link);
    fold_enter(stake);
    nest_add(stake);
}

void pool_remove_stake(struct pool *pool, struct stake *stake)
{
    pool_invalidate(pool);
    nest_remove(stake);
    fold_leave(stake);
    list_remove(&stake->link);
    pool->doubts_plan &= !list_is_empty(&pool->stakes);
}

static int pool_add_absentee(struct pool *pool, enum bid_mode mode, const struct cpuset *cpus,
                             const struct load *load)
{
    if (cpuset_is_empty(cpus) || load_equal(load, &(struct load){0}))
        return 0;
    if (!ARRAY_GROW(pool->absentees, pool->n_absentees))
        return -ENOMEM;
    pool->absentees[pool->n_absentees++] = (struct absentee){
        .bid = {.mode = mode, .cpus = *cpus, .n_claims = 1},
        .claim.load = *load,
    };
    return 0;
}

/* One absentee stands for all the CPUs on which outsiders have the same. */
static int pool_add_outsiders(struct pool *pool)
{
    struct cpuset left;
    int error = 0;

    pool_outside_cpus(pool, &left);
    for (int first; !error && (first = cpuset_next(&left, -1)) >= 0;) {
        struct cpuset cpus = {0};

        cpuset_each(cpu, &left)
            if (memcmp(&pool->outside[cpu], &pool->outside[first], sizeof *pool->outside) == 0)
                cpuset_add(&cpus, cpu);
        cpuset_subtract(&left, &cpus);
        error = pool_add_absentee(pool, BID_TAKEN, &cpus,
                                  &(struct load){.taken = pool->outside[first]});
    }
    return error;
}

/* Leaves all but `usable` general counters unused. */
static int pool_limit_counters(struct pool *pool, unsigned usable)
{
    const unsigned counters = pool->constraints.model.counters;
    const struct load unused = {.taken.events[UNCONSTRAINED] =
                                    (uint8_t)(counters > usable ? counters - usable : 0)};

    return pool_add_absentee(pool, BID_HOLD, &pool->market.cpus, &unused);
}

static int pool_apply_settings(struct pool *pool, const struct pool_settings *settings)
{
    int error = 0;

    if (settings->flexible_reserve)
        pool->market.floor = settings->flexible_reserve;
    if (settings->counters && !pool->overridden) {
        pool->overridden = true;
        error = pool_limit_counters(pool, settings->counters);
    }
    for (size_t h = 0; !error && h < settings->n_headroom; h++)
        error = pool_add_absentee(pool, BID_HOLD, &settings->headroom[h].cpus,
                                  &(struct load){.held = (uint16_t)settings->headroom[h].counters});
    return error;
}

static int pool_add_absentees(struct pool *pool)
{
    const struct settings *settings = pool->broker->settings;

    pool->overridden = false;
    pool->market.floor = 0;
    if (pool_add_absentee(pool, BID_HOLD, &pool->spared.cpus,
                          &(struct load){.events[UNCONSTRAINED] = (uint8_t)pool->spared.counters}) <
        0)
        return -ENOMEM;
    for (size_t p = 0; p < settings->n_pools; p++) {
        if (pool_is_called(pool, settings->pools[p].name) &&
            pool_apply_settings(pool, &settings->pools[p]) < 0)
            return -ENOMEM;
    }
    if (pool->overridden)
        return 0;
    if (pool->source->has_smt_erratum &&
        pool_limit_counters(pool, pool->constraints.model.counters / 2) < 0)
        return -ENOMEM;
    return pool_add_outsiders(pool);
}

const struct market *pool_market(struct pool *pool)
{
    struct market *market = &pool->market;
    size_t n_stakes = 0;

    if (!pool->market_is_stale)
        return market;
    list_each(stake, &pool->in_play, struct stake, fold.link)
        n_stakes++;
    if (pool_add_absentees(pool) < 0 || !ARRAY_NEW(market->bids, pool->n_absentees + n_stakes)) {
        pool_drop_market(pool);
        return NULL;
    }
    for (size_t a = 0; a < pool->n_absentees; a++) {
        pool->absentees[a].bid.claims = &pool->absentees[a].claim;
        market->bids[market->n_bids++] = &pool->absentees[a].bid;
    }
    pool->has_task_pins = false;
    list_each(stake, &pool->in_play, struct stake, fold.link) {
        market->bids[market->n_bids++] = &stake->bid;
        pool->has_task_pins |= !bid_is_cpu_wide(&stake->bid) && stake->bid.mode == BID_PINNED &&
                               stake->bid.standing == BID_GRANTED;
    }
    pool->market_is_stale = false;
    return market;
}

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

    if (!made || !ARRAY_NEW(made->outside, CPUSET_MAX)) {
        free(made);
        return -ENOMEM;
    }
    made->broker = broker;
    made->source = source;
    made->kind = kind;
    snprintf(made->name, sizeof made->name, "%s", name);
    list_init(&made->stakes);
    list_init(&made->in_play);
    kinds_init(&made->kinds, broker->pmu);
    made->market = (struct market){.gauge = &made->kinds.gauge, .by_open = kind == POOL_DEBUG};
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
    kinds_clear(&pool->kinds);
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
}

static int pool_add_absentee(struct pool *pool, enum bid_mode mode, const struct cpuset *cpus,
                             const struct load *load)
{
    if (cpuset_is_empty(cpus) || !load_size(load))
        return 0;
    if (!ARRAY_GROW(pool->absentees, pool->n_absentees))
        return -ENOMEM;
    pool->absentees[pool->n_absentees++] = (struct absentee){
        .bid = {.mode = mode, .cpus = *cpus, .n_claims = 1},
        .claim.load = *load,
    };
    return 0;
}

static int pool_add_outsiders(struct pool *pool)
{
    const struct load one = {.plain = 1};
    int error = pool_add_absentee(pool, BID_TAKEN, &pool->cycles_taken, &pool->cycles_load);

    for (unsigned level = 1; !error; level++) {
        struct cpuset cpus = {0};

        cpuset_each(cpu, &pool->market.cpus)
            if (pool->outside[cpu] >= level)
                cpuset_add(&cpus, cpu);
        if (cpuset_is_empty(&cpus))
            break;
        error = pool_add_absentee(pool, BID_TAKEN, &cpus, &one);
    }
    return error;
}

static int pool_apply_settings(struct pool *pool, const struct pool_settings *settings)
{
    const unsigned counters = pool->kinds.gauge.counters;
    int error = 0;

    if (settings->flexible_reserve)
        pool->market.floor = settings->flexible_reserve;
    if (settings->counters && !pool->overridden) {
        const struct load unused = {
            .plain = (uint16_t)(counters > settings->counters ? counters - settings->counters : 0)};

        pool->overridden = true;
        error = pool_add_absentee(pool, BID_HOLD, &pool->market.cpus, &unused);
    }
    for (size_t h = 0; !error && h < settings->n_headroom; h++)
        error =
            pool_add_absentee(pool, BID_HOLD, &settings->headroom[h].cpus,
                              &(struct load){.plain = (uint16_t)settings->headroom[h].counters});
    return error;
}

static int pool_add_absentees(struct pool *pool)
{
    const struct settings *settings = pool->broker->settings;

    pool->overridden = false;
    pool->market.floor = 0;
    for (size_t p = 0; p < settings->n_pools; p++) {
        if (pool_is_called(pool, settings->pools[p].name) &&
            pool_apply_settings(pool, &settings->pools[p]) < 0)
            return -ENOMEM;
    }
    return pool->overridden ? 0 : pool_add_outsiders(pool);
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

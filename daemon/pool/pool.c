/* SPDX-License-Identifier: MIT */
#include "daemon/pool/pool.h"

#include "daemon/arbiter/plan.h"
#include "daemon/arbiter/slice.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

struct pool *pool_new(struct pool_context *context, const struct source *source,
                      enum pool_kind kind, const char *name)
{
    struct pool *made = calloc(1, sizeof *made);
    int n_cpus = 0;

    cpuset_each(cpu, &context->backend->pmu->possible_cpus)
        n_cpus = cpu + 1;
    if (!made || !ARRAY_NEW(made->outside, (size_t)n_cpus)) {
        free(made);
        return NULL;
    }
    made->context = context;
    made->source = source;
    made->kind = kind;
    snprintf(made->name, sizeof made->name, "%s", name);
    list_init(&made->entries);
    list_init(&made->visible);
    constraints_init(&made->constraints, context->backend->pmu, kind == POOL_UNCORE);
    made->constraints.is_core = kind == POOL_CORE;
    made->input =
        (struct pool_demand){.model = &made->constraints.model, .by_open = kind == POOL_DEBUG};
    made->times.next_slice_at = made->shift_ends_at = NEVER;
    made->timer.random = table_key(name, strlen(name));
    return made;
}

static void pool_drop_input(struct pool *pool)
{
    for (size_t r = 0; r < pool->n_reserved; r++)
        free(pool->reserved[r].allocation.denied);
    free(TAKE(pool->input.demands));
    free(TAKE(pool->allocations));
    free(TAKE(pool->reserved));
    pool->input.n_demands = pool->n_reserved = 0;
}

void pool_free(struct pool *pool)
{
    pool->context->n_sliced -= pool->timer.n_entries > 0;
    plan_free(pool->plan);
    pool_drop_input(pool);
    constraints_clear(&pool->constraints);
    saver_forget(pool->context->backend->saver, &pool->saved);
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
        plan_charge(pool->plan, time_since(pool->charged_at, pmu_now(pool->context->backend->pmu)));
    plan_free(TAKE(pool->plan));
    pool_drop_input(pool);
    pool->context->changed = true;
}

/* A pool never loses a CPU, because leases may be waiting for an offline CPU to return. */
void pool_update_cpus(struct pool *pool)
{
    const struct backend *backend = pool->context->backend;
    struct cpuset cpus = backend->pmu->possible_cpus;

    if (pool->kind == POOL_UNCORE || pool->is_hybrid)
        cpuset_intersect(&cpus, &pool->source->cpus);
    pool_invalidate(pool);
    pool->times.rotation = pool->source->rotation;
    cpuset_unite(&pool->input.cpus, &cpus);
    cpuset_intersect(&cpus, &backend->usable_cpus);
    pool->constraints.site.cpu = cpuset_next(&cpus, -1);
}

struct cpuset pool_outside_cpus(const struct pool *pool)
{
    struct cpuset cpus = {0};

    cpuset_each(cpu, &pool->input.cpus)
        if (memcmp(&pool->outside[cpu], &(struct taken){0}, sizeof(struct taken)) != 0)
            cpuset_add(&cpus, cpu);
    return cpus;
}

static int pool_reserve(struct pool *pool, enum demand_mode mode, const struct cpuset *cpus,
                        const struct load *load)
{
    if (cpuset_is_empty(cpus) || load_equal(load, &(struct load){0}))
        return 0;
    if (!ARRAY_GROW(pool->reserved, pool->n_reserved))
        return -ENOMEM;
    pool->reserved[pool->n_reserved++] = (struct reserved_demand){
        .demand = {.mode = mode, .n_groups = 1},
        .cpus = *cpus,
        .group.load = *load,
    };
    return 0;
}

/* One reserved demand covers all the CPUs on which outsiders have pinned the same. */
static int pool_add_outsiders(struct pool *pool)
{
    struct cpuset left = pool_outside_cpus(pool);
    int error = 0;

    for (int first; !error && (first = cpuset_next(&left, -1)) >= 0;) {
        struct cpuset cpus = {0};

        cpuset_each(cpu, &left)
            if (memcmp(&pool->outside[cpu], &pool->outside[first], sizeof *pool->outside) == 0)
                cpuset_add(&cpus, cpu);
        cpuset_subtract(&left, &cpus);
        error = pool_reserve(pool, DEMAND_OUTSIDER, &cpus,
                             &(struct load){.taken = pool->outside[first]});
    }
    return error;
}

/* Keeps all but `usable` general counters unused. */
static int pool_limit_counters(struct pool *pool, unsigned usable)
{
    const unsigned counters = pool->constraints.model.counters;
    const struct load unused = {.taken.events[UNCONSTRAINED] =
                                    (uint8_t)(counters > usable ? counters - usable : 0)};

    return pool_reserve(pool, DEMAND_HOLD, &pool->input.cpus, &unused);
}

static int pool_apply_settings(struct pool *pool, const struct pool_settings *settings)
{
    int error = 0;

    if (settings->flexible_reserve)
        pool->input.floor = settings->flexible_reserve;
    if (settings->counters && !pool->overridden) {
        pool->overridden = true;
        error = pool_limit_counters(pool, settings->counters);
    }
    for (size_t h = 0; !error && h < settings->n_headroom; h++)
        error = pool_reserve(pool, DEMAND_HOLD, &settings->headroom[h].cpus,
                             &(struct load){.held = (uint16_t)settings->headroom[h].counters});
    return error;
}

static int pool_add_reserved(struct pool *pool)
{
    const struct settings *settings = pool->context->settings;

    pool->overridden = false;
    pool->input.floor = 0;
    if (pool_reserve(
            pool, DEMAND_HOLD, &pool->standing_reserve.cpus,
            &(struct load){.events[UNCONSTRAINED] = (uint8_t)pool->standing_reserve.counters}) < 0)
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

static void pool_add_demand(struct pool *pool, struct demand *demand, struct allocation *allocation)
{
    demand->index = pool->input.n_demands++;
    pool->input.demands[demand->index] = demand;
    pool->allocations[demand->index] = allocation;
}

const struct pool_demand *pool_arbiter_input(struct pool *pool)
{
    struct pool_demand *input = &pool->input;
    size_t n_entries = 0;

    if (input->demands)
        return input;
    list_each(entry, &pool->visible, struct pool_entry, dedup.link)
        n_entries++;
    if (pool_add_reserved(pool) < 0 || !ARRAY_NEW(input->demands, pool->n_reserved + n_entries) ||
        !ARRAY_NEW(pool->allocations, pool->n_reserved + n_entries)) {
        pool_drop_input(pool);
        return NULL;
    }
    for (size_t r = 0; r < pool->n_reserved; r++) {
        struct reserved_demand *reserved = &pool->reserved[r];

        reserved->demand.cpus = &reserved->cpus;
        reserved->demand.groups = &reserved->group;
        reserved->allocation.groups = &reserved->group_allocation;
        pool_add_demand(pool, &reserved->demand, &reserved->allocation);
    }
    pool->has_task_pins = false;
    list_each(entry, &pool->visible, struct pool_entry, dedup.link) {
        pool_add_demand(pool, &entry->set.demand, &entry->set.allocation);
        pool->has_task_pins |= !demand_is_cpu_wide(&entry->set.demand) &&
                               entry->set.demand.mode == DEMAND_PINNED &&
                               entry->set.demand.state == DEMAND_GRANTED;
    }
    return input;
}

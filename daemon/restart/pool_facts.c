/* SPDX-License-Identifier: MIT */
#include "daemon/restart/pool_facts.h"

#include <string.h>

struct load pool_load_of(struct pool *pool, const struct encoding *encoding)
{
    struct load load;

    /* A pool without constraints opens nothing here: some drivers zero every counter at an open. */
    if (!pool->constraints.validates_groups ||
        constraints_learn(&pool->constraints, encoding, &load) < 0)
        load = (struct load){.events[UNCONSTRAINED] = 1};
    return load;
}

/* A constraint is saved as an event that has it, since the model numbers them as it learns them. */
static size_t pool_constraints_facts(struct facts *facts, struct pool *pool, unsigned *numbers)
{
    const size_t n = facts_count(facts, pool->constraints.model.n_constraints, CONSTRAINTS_MAX);

    for (unsigned c = 0; c < n; c++) {
        struct encoding example = pool->constraints.examples[c].encoding;

        FACT(facts, example);
        numbers[c] = c;
        if (facts_are_loaded(facts) && c != UNCONSTRAINED && !facts->has_failed) {
            const struct load load = pool_load_of(pool, &example);

            numbers[c] = load_constraint(&load);
        }
    }
    return n;
}

static void pool_outsiders_facts(struct facts *facts, struct pool *pool)
{
    static const struct taken none;
    unsigned numbers[CONSTRAINTS_MAX];
    const size_t n = pool_constraints_facts(facts, pool, numbers);
    const size_t cycles = facts_value(facts, pool->cycles_constraint);

    if (!facts_require(facts, cycles < n))
        return;
    pool->cycles_constraint = numbers[cycles];
    cpuset_each(cpu, &pool->context->backend->pmu->possible_cpus) {
        struct taken *taken = &pool->outside[cpu];
        const struct taken before = *taken;

        for (size_t c = 0; c < n; c++) {
            const uint8_t events = (uint8_t)facts_value(facts, before.events[c]);

            if (facts_are_loaded(facts))
                taken->events[numbers[c]] += events;
        }
        /* Extra registers have no such names, so their outsiders are looked for again. */
        if (facts_if(facts, memcmp(taken->registers, none.registers, sizeof none.registers) != 0) &&
            facts_are_loaded(facts))
            cpuset_add(&pool->suspect_cpus, cpu);
    }
}

static void pool_facts(struct facts *facts, struct pool *pool)
{
    const size_t counters = facts_value(facts, pool->constraints.model.counters);

    FACTS(facts, pool, constraints.probe_event, constraints.validates_groups, can_run_probe_event,
          resets_at_open, watchdog, has_warned_of_cpuset);
    if (facts_are_loaded(facts)) {
        if (!facts_require(facts, counters <= POOL_COUNTERS_MAX && !pool->measured))
            return;
        counter_model_init(&pool->constraints.model, (unsigned)counters);
        pool->measured = true;
    }
    pool_outsiders_facts(facts, pool);
}

void pool_save(struct facts *facts, struct pool *pool)
{
    facts_borrow(facts, pool->name);
    pool_facts(facts, pool);
}

static struct pool *pool_load(struct facts *facts)
{
    const struct pools *pools = &facts->broker->pools;
    const char *name = facts_borrow(facts, NULL);

    for (size_t p = 0; name && p < pools->n; p++) {
        if (strcmp(pools->list[p]->name, name) == 0) {
            pool_facts(facts, pools->list[p]);
            return pools->list[p];
        }
    }
    return NULL;
}

struct pool *pool_reference_facts(struct facts *facts, struct pool *pool)
{
    if (!facts_if(facts, pool))
        return NULL;

    struct journal_entry *record = facts_refer(facts, pool ? &pool->saved : NULL, SAVED_POOL);
    if (!facts_are_loaded(facts) || !facts_require(facts, record))
        return pool;
    if (!record->pool) {
        struct facts inner = facts_of_record(facts, record);

        record->pool = pool_load(&inner);
        facts_return(facts, &inner);
    }
    return facts_require(facts, record->pool) ? record->pool : NULL;
}

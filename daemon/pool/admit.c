/* SPDX-License-Identifier: MIT */
#include "daemon/pool/admit.h"

#include <limits.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pool/entry.h"
#include "daemon/pool/outsiders.h"
#include "daemon/pool/probe.h"

enum pin_trial {
    TRIAL_PASSED,
    TRIAL_UNCERTAIN, /* outsiders may have more counters than is known */
    TRIAL_FAILED,    /* the pins' own events did not all run */
};

/* Adds the entry's events that take a counter, without their branch filters. */
static void trial_add_entry(struct trial *trial, struct load *load, const struct pool_entry *entry)
{
    for (size_t g = 0; g < entry->set.n_groups; g++) {
        const struct event_group *group = &entry->set.groups[g];

        load_add(load, &entry->set.demand.groups[g].load);
        for (size_t e = 0; e < group->n_events; e++) {
            struct encoding event = group->encodings[e];

            event.branches = 0;
            trial_add(trial, &event, group->on_counter >> e & 1);
        }
    }
    load->filter = 0;
}

/*
 * Runs the entry's events and examples of `others` on a CPU, with enough probe events to leave
 * `spare` counters free. The probe is no larger than the grant will be, so it displaces nothing
 * that the grant would not.
 */
static enum pin_trial pool_try_on(struct pool *pool, const struct pool_entry *entry,
                                  const struct load *others, unsigned spare, int cpu)
{
    const struct counter_model *model = &pool->constraints.model;
    struct load load = pool_running_pins(pool, cpu);
    struct trial trial = {.n = 0};

    load.taken = pool->outside[cpu];
    trial_add_entry(&trial, &load, entry);
    if (others) {
        trial_add_load(&trial, &pool->constraints, others, &load);
        load_add(&load, others);
        load.filter = 0;
    }
    /*
     * The probe is skipped if it cannot fit: beside pins that are about to be preempted, or that
     * the entry will share.
     */
    if (!load_fits(&load, model))
        return TRIAL_UNCERTAIN;
    const size_t needed = trial.n;
    if (load_spare(&load, model) > spare)
        trial_add(&trial, &pool->constraints.probe_event, load_spare(&load, model) - spare);

    const int ran = constraints_probe(&pool->constraints, &trial, cpu);
    if (trial.n && ran != -EXDEV)
        pool_end_probes(pool, cpu);
    if (ran < 0 || (size_t)ran == trial.n)
        return TRIAL_PASSED;
    return (size_t)ran < needed ? TRIAL_FAILED : TRIAL_UNCERTAIN;
}

static enum pin_trial pool_try_beside_all(struct pool *pool, const struct pool_entry *entry,
                                          const struct verdict *verdict, int cpu)
{
    enum pin_trial result = pool_try_on(pool, entry, NULL, verdict->spare, cpu);

    if (result == TRIAL_PASSED && verdict->n_nested > VERDICT_NESTED_MAX)
        return TRIAL_UNCERTAIN;
    for (size_t n = 0; result == TRIAL_PASSED && n < verdict->n_nested; n++)
        result = pool_try_on(pool, entry, &verdict->nested[n], UINT_MAX, cpu);
    return result;
}

/*
 * A CPU-wide pin is checked when it is opened. By then it could have displaced a task's pin, so it
 * is probed first if any task has one. A task's pin is probed on one CPU only, because visiting
 * hundreds would cost more than a rare outsider does.
 */
static enum pin_trial pool_try_pin(struct pool *pool, const struct pool_entry *entry,
                                   const struct verdict *verdict, struct cpuset *where)
{
    enum pin_trial worst = TRIAL_PASSED;
    struct cpuset cpus = {0};

    *where = (struct cpuset){0};
    if (entry->set.demand.mode == DEMAND_FLEXIBLE || pool->kind != POOL_CORE ||
        !pool_can_be_probed(pool))
        return TRIAL_PASSED;
    /*
     * A CPU-wide hold that replaces another is not probed, because the pins that a tool has opened
     * in the old hold would look like outsiders.
     */
    if (entry->set.demand.mode == DEMAND_HOLD && demand_is_cpu_wide(&entry->set.demand) &&
        entry->set.demand.queue_place != QUEUE_BY_AGE)
        return TRIAL_PASSED;
    if (!demand_is_cpu_wide(&entry->set.demand) || entry->set.demand.mode == DEMAND_HOLD) {
        const int cpu = pool_nearest_cpu(pool, entry->set.demand.cpus);

        if (cpu >= 0)
            cpuset_add(&cpus, cpu);
    } else if (pool->has_task_pins) {
        cpus = *entry->set.demand.cpus;
    }
    cpuset_each(cpu, &cpus) {
        const enum pin_trial result = pool_try_beside_all(pool, entry, verdict, cpu);

        if (result != TRIAL_PASSED)
            cpuset_add(where, cpu);
        worst = result > worst ? result : worst;
    }
    return worst;
}

int pool_ask(const struct pool_entry *entry, struct verdict *verdict)
{
    const struct pool_demand *input = pool_arbiter_input(entry->pool);
    AUTO(free_memory) bool *in_the_way = NULL;

    if (!input || !ARRAY_NEW(in_the_way, input->n_demands) ||
        admit_demand(input, &entry->set.demand, verdict, in_the_way) < 0)
        return -ENOMEM;
    if (verdict->admitted)
        return 0;
    list_each(visible, &entry->pool->visible, struct pool_entry, dedup.link) {
        visible->in_the_way = in_the_way[visible->set.demand.index];
        list_each(duplicate, &visible->dedup.alike, struct pool_entry, dedup.alike)
            duplicate->in_the_way = visible->in_the_way;
    }
    return 0;
}

int pool_ask_beside(const struct pool_entry *entry, const struct headroom *reserve,
                    struct verdict *verdict)
{
    pool_invalidate(entry->pool);
    entry->pool->standing_reserve = *reserve;
    const int error = pool_ask(entry, verdict);
    pool_invalidate(entry->pool);
    entry->pool->standing_reserve.counters = 0;
    return error;
}

/*
 * The new CPUs go through admission like a new request, so the entry takes nothing that was
 * promised to another lease.
 */
int pool_extend(struct pool_entry *entry, struct cpuset cpus, const struct headroom *reserve)
{
    struct demand *demand = &entry->set.demand;
    struct cpuset budget = *demand->cpus;
    struct verdict verdict = {.admitted = !demand_is_guaranteed(demand)};
    int error = 0;

    /* The demand lacks `cpus`, so its set has a copy already, and changing it cannot fail. */
    while (!error && !verdict.admitted && !cpuset_is_empty(&cpus)) {
        pool_entry_set_cpus(entry, &cpus);
        demand->state = DEMAND_QUEUED;
        error = pool_ask_beside(entry, reserve, &verdict);
        demand->state = DEMAND_GRANTED;
        cpuset_subtract(&cpus, &verdict.short_cpus);
    }
    if (!error)
        cpuset_unite(&budget, &cpus);
    pool_entry_set_cpus(entry, &budget);
    return error;
}

/*
 * Probes the short CPUs again, because outsiders may have left. Returns true if anything changed.
 */
static bool pool_entry_finds_room(const struct pool_entry *entry, const struct verdict *verdict)
{
    struct cpuset cpus = pool_outside_cpus(entry->pool);

    cpuset_intersect(&cpus, &verdict->short_cpus);
    if (entry->pool->kind == POOL_DEBUG && verdict->never_fits)
        cpuset_add(&cpus, entry->pool->constraints.site.cpu);
    return !cpuset_is_empty(&cpus) && pool_remeasure(entry->pool, &cpus);
}

int pool_admit(const struct pool_entry *entry, struct admission *admission)
{
    struct verdict *verdict = &admission->verdict;

    for (int round = 0;; round++) {
        if (pool_ask(entry, verdict) < 0)
            return -ENOMEM;
        const enum pin_trial trial =
            verdict->admitted ? pool_try_pin(entry->pool, entry, verdict, &admission->failed_cpus)
                              : TRIAL_PASSED;

        admission->probe_failed = trial == TRIAL_FAILED;
        if (round == 2 || (verdict->admitted && trial == TRIAL_PASSED))
            return 0;
        if (verdict->admitted ? !pool_remeasure(entry->pool, entry->set.demand.cpus)
                              : !pool_entry_finds_room(entry, verdict))
            return 0;
    }
}

int pool_has_room_for(struct pool *pool, const struct load *group, const struct cpuset *cpus)
{
    const struct pool_demand *input = pool_arbiter_input(pool);

    return input ? admit_group(input, group, cpus) : -ENOMEM;
}

/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/admit.h"

#include <errno.h>
#include <limits.h>
#include <sys/param.h>

#include "daemon/arbiter/corun.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static unsigned pool_demand_free_counters(const struct pool_demand *input,
                                          const struct load *guaranteed)
{
    const unsigned spare = load_spare(guaranteed, input->model);

    return spare > input->floor ? spare - input->floor : 0;
}

static bool corun_table_admits_alone(const struct corun_table *table, const struct corun_set *set,
                                     const struct demand *demand)
{
    for (size_t g = 0; demand->mode == DEMAND_FLEXIBLE && g < demand->n_groups; g++)
        if (!load_fits_with(&table->classes.list[set->cpu_class].fixed, &demand->groups[g].load,
                            table->input->model))
            return false;
    return !demand_is_guaranteed(demand) || corun_table_set_admits(table, set, demand);
}

static void verdict_add_shortage(struct verdict *verdict, const struct corun_table *table,
                                 const struct corun_set *set, const struct demand *demand,
                                 bool *in_the_way)
{
    const struct pool_demand *input = table->input;
    struct load guaranteed = table->classes.list[set->cpu_class].fixed;

    corun_table_add_beside(table, set, demand, &guaranteed);
    const unsigned free = demand->mode == DEMAND_FLEXIBLE
                              ? load_spare(&guaranteed, input->model)
                              : pool_demand_free_counters(input, &guaranteed);

    if (verdict->admitted || free < verdict->free) {
        verdict->free = free;
        verdict->wanted = corun_table_guaranteed_load(table, set, demand);
        if (demand->mode != DEMAND_FLEXIBLE)
            load_add_events(&verdict->wanted, UNCONSTRAINED, input->floor);
    }
    verdict->admitted = false;
    cpuset_unite(&verdict->short_cpus, &table->classes.list[set->cpu_class].cpus);
    for (size_t d = 0, n = corun_table_list_members(table, set); d < n; d++)
        if (corun_table_is_placed(table, table->members[d], set->cpu_class) &&
            !demand_is_inside(demand, table->members[d]))
            in_the_way[table->members[d]->index] = true;
}

/*
 * Records how much room the demand has in one corun set. Only constrained loads are listed in
 * `nested`, because `spare` covers events that can use any counter.
 */
static void verdict_add_room(struct verdict *verdict, const struct corun_table *table,
                             const struct corun_set *set, const struct demand *demand)
{
    const struct load guaranteed = corun_table_guaranteed_load(table, set, demand);
    struct load nested = {0};

    verdict->spare = MIN(verdict->spare, load_spare(&guaranteed, table->input->model));
    corun_table_add_beside(table, set, demand, &nested);
    if (!load_is_constrained(&nested) || verdict->n_nested > VERDICT_NESTED_MAX)
        return;
    for (size_t n = 0; n < verdict->n_nested; n++)
        if (load_equal(&verdict->nested[n], &nested))
            return;
    if (verdict->n_nested++ < VERDICT_NESTED_MAX)
        verdict->nested[verdict->n_nested - 1] = nested;
}

/* Checks the demand against only the PMU and the configuration, because outsiders may leave. */
static void admit_alone(struct corun_table *table, const struct demand *demand,
                        struct verdict *verdict, bool *in_the_way)
{
    const struct pool_demand *input = table->input;

    for (size_t d = 0; d < input->n_demands && !input->demands[d]->lease; d++)
        if (input->demands[d]->mode == DEMAND_HOLD)
            corun_table_place(table, input->demands[d]);
    for (size_t s = 0; s < table->n_sets; s++) {
        const struct corun_set *set = &table->sets[s];

        if (corun_table_set_has(table, set, demand) &&
            !corun_table_admits_alone(table, set, demand))
            verdict_add_shortage(verdict, table, set, demand, in_the_way);
    }
    verdict->never_fits = !verdict->admitted;
    corun_table_unplace(table);
}

static bool demand_waits_behind(const struct demand *demand, const struct demand *other)
{
    if (other->lease == demand->lease)
        return other->index < demand->index;
    if (demand->queue_place == QUEUE_BY_AGE)
        return demand_precedes(other, demand);
    return demand->queue_place == QUEUE_LAST && other->priority >= demand->priority;
}

int admit_demand(const struct pool_demand *input, const struct demand *demand,
                 struct verdict *verdict, bool *in_the_way)
{
    AUTO(corun_table_clear) struct corun_table table = {0};

    *verdict = (struct verdict){.admitted = true, .spare = UINT_MAX};
    for (size_t d = 0; d < input->n_demands; d++)
        in_the_way[d] = false;
    if (corun_table_build(&table, input) < 0)
        return -ENOMEM;
    admit_alone(&table, demand, verdict, in_the_way);
    if (verdict->never_fits || !demand_is_guaranteed(demand))
        return 0;

    if (corun_table_place_granted(&table, demand) < 0)
        return -ENOMEM;
    /*
     * Earlier queued requests count as granted, or small requests would starve a large one. A
     * request inside a hold does not wait behind those outside, which may be waiting for that hold.
     */
    for (size_t d = 0; d < input->n_demands; d++) {
        const struct demand *other = input->demands[d];

        if (other->state == DEMAND_QUEUED && demand_is_guaranteed(other) &&
            (!demand->hold || other->hold == demand->hold) && demand_waits_behind(demand, other))
            corun_table_place(&table, other);
    }
    for (size_t s = 0; s < table.n_sets; s++) {
        const struct corun_set *set = &table.sets[s];

        if (!corun_table_set_has(&table, set, demand))
            continue;
        if (corun_table_set_admits(&table, set, demand))
            verdict_add_room(verdict, &table, set, demand);
        else
            verdict_add_shortage(verdict, &table, set, demand, in_the_way);
    }
    return 0;
}

bool admit_all_granted(const struct pool_demand *input)
{
    AUTO(corun_table_clear) struct corun_table table = {0};
    const struct demand nobody = {.mode = DEMAND_FLEXIBLE};

    if (corun_table_build(&table, input) < 0 || corun_table_place_granted(&table, NULL) < 0)
        return false;
    for (size_t s = 0; s < table.n_sets; s++)
        if (!corun_table_set_admits(&table, &table.sets[s], &nobody))
            return false;
    return true;
}

static bool demand_always_takes_counters(const struct demand *demand)
{
    return !demand->lease || (demand->mode == DEMAND_PINNED && demand->state == DEMAND_GRANTED &&
                              demand_is_cpu_wide(demand));
}

int admit_group(const struct pool_demand *input, const struct load *group,
                const struct cpuset *cpus)
{
    AUTO(corun_table_clear) struct corun_table table = {0};

    if (corun_table_build(&table, input) < 0)
        return -ENOMEM;
    for (size_t d = 0; d < input->n_demands; d++)
        if (demand_always_takes_counters(input->demands[d]))
            corun_table_place(&table, input->demands[d]);
    for (size_t c = 0; c < table.classes.n; c++)
        if (cpuset_overlaps(&table.classes.list[c].cpus, cpus) &&
            !load_fits_with(&table.classes.list[c].fixed, group, input->model))
            return 0;
    return load_fits(group, input->model);
}

/*
 * Returns whether the shared group with this key has been counted already. Only CPU-wide demands
 * have keys, and they come first both in the class's demands and in a set's members.
 */
static bool cpu_class_saw_key(const struct cpu_class *cpu_class, size_t end_demand,
                              size_t end_group, uint64_t key)
{
    for (size_t d = 0; key && d <= end_demand; d++) {
        const struct demand *demand = cpu_class->demands[d];

        if (demand_takes_turns(demand) &&
            demand_has_key(demand, d == end_demand ? end_group : demand->n_groups, key))
            return true;
    }
    return cpu_class_has_key(cpu_class, key);
}

/*
 * Counts the flexible events of a corun set's tasks and cgroups. For the set that has only CPU-wide
 * demands, counts their flexible events instead.
 */
static unsigned corun_table_flexible_size(const struct corun_table *table,
                                          const struct corun_set *set)
{
    const struct cpu_class *cpu_class = &table->classes.list[set->cpu_class];
    unsigned size = 0;

    for (size_t d = 0, n_members = corun_table_list_members(table, set); d < n_members; d++) {
        const struct demand *demand = table->members[d];

        if (!demand_takes_turns(demand) || demand_is_cpu_wide(demand) != corun_set_is_cpu_wide(set))
            continue;
        for (size_t g = 0; g < demand->n_groups; g++)
            if (!cpu_class_saw_key(cpu_class, d, g, demand->groups[g].key))
                size += load_size(&demand->groups[g].load);
    }
    return size;
}

/* Counts the distinct branch filters of flexible demands, by visiting them in ascending order. */
static unsigned corun_table_flexible_filters(const struct corun_table *table,
                                             const struct corun_set *set)
{
    unsigned n = 0;

    for (uint16_t last = 0; table->has_flexible_filters; n++) {
        uint16_t next = FILTER_CLASH;

        for (size_t d = 0, n_members = corun_table_list_members(table, set); d < n_members; d++) {
            const struct demand *demand = table->members[d];

            if (!demand_takes_turns(demand))
                continue;
            for (size_t g = 0; g < demand->n_groups; g++)
                if (demand->groups[g].load.filter > last)
                    next = MIN(next, demand->groups[g].load.filter);
        }
        if (next == FILTER_CLASH)
            break;
        last = next;
    }
    return n;
}

static struct class_usage corun_table_usage(const struct corun_table *table,
                                            const struct cpu_class *cpu_class)
{
    const struct pool_demand *input = table->input;
    const struct corun_set *sets = &table->sets[cpu_class->first_set];
    struct class_usage usage = {.cpus = cpu_class->cpus, .free = input->model->counters};
    struct load taken = {0}, unleased = {0};

    for (size_t d = 0; d < input->n_demands && !input->demands[d]->lease; d++) {
        const struct demand *demand = input->demands[d];

        if (!cpu_class_has_demand(cpu_class, demand))
            continue;
        load_add(&unleased, &demand->groups[0].load);
        if (demand->mode == DEMAND_OUTSIDER)
            load_add(&taken, &demand->groups[0].load);
    }
    const unsigned capacity = load_spare(&unleased, input->model);

    usage.outsiders = taken.taken;
    usage.taken = input->model->counters - load_spare(&taken, input->model);
    usage.kept = input->model->counters - usage.taken - capacity;
    for (size_t s = 0; s < cpu_class->n_sets; s++) {
        const struct load guaranteed = corun_table_guaranteed_load(table, &sets[s], NULL);
        const unsigned pinned = capacity - load_spare(&guaranteed, input->model);
        const unsigned flexible = s ? corun_table_flexible_size(table, &sets[s]) : 0;
        const unsigned free = pool_demand_free_counters(input, &guaranteed);
        const unsigned filters = corun_table_flexible_filters(table, &sets[s]);

        usage.pinned = MAX(usage.pinned, pinned);
        usage.flexible = MAX(usage.flexible, flexible);
        usage.free = MIN(usage.free, free);
        usage.recorder_is_pinned |= guaranteed.filter != 0;
        usage.filters = MAX(usage.filters, filters);
    }
    usage.flexible += corun_table_flexible_size(table, &sets[0]);
    return usage;
}

int admit_survey(const struct pool_demand *input, struct class_usage **usages, size_t *n)
{
    AUTO(corun_table_clear) struct corun_table table = {0};

    if (corun_table_build(&table, input) < 0 || corun_table_place_granted(&table, NULL) < 0 ||
        !ARRAY_NEW(*usages, table.classes.n))
        return -ENOMEM;
    for (size_t c = 0; c < table.classes.n; c++)
        (*usages)[c] = corun_table_usage(&table, &table.classes.list[c]);
    *n = table.classes.n;
    return 0;
}

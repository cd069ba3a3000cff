/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/corun.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

bool demand_precedes(const struct demand *a, const struct demand *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->lease < b->lease;
}

static int corun_table_add_set(struct corun_table *table, struct corun_set set)
{
    if (!ARRAY_GROW(table->sets, table->n_sets))
        return -ENOMEM;
    table->sets[table->n_sets++] = set;
    table->classes.list[set.cpu_class].n_sets++;
    return 0;
}

/* Any task can be in any cgroup, unless the task is known to be inside a cgroup's hold. */
static bool corun_set_is_possible(const struct corun_set *set, const struct cpu_class *cpu_class)
{
    for (const struct demand *demand = set->innermost[CHAIN_TASKS]; demand; demand = demand->hold)
        if (demand->in_cgroup && cpu_class_has_demand(cpu_class, demand))
            return demand_descends_from(set->innermost[CHAIN_CGROUPS], demand);
    return true;
}

static int corun_table_add_sets(struct corun_table *table, size_t c)
{
    struct cpu_class *cpu_class = &table->classes.list[c];
    int error;

    cpu_class->first_set = table->n_sets;
    error = corun_table_add_set(table, (struct corun_set){.cpu_class = c});
    for (size_t d = cpu_class->n_wide; !error && d < cpu_class->n_demands; d++)
        if (cpu_class->demands[d]->on_task)
            error = corun_table_add_set(
                table, (struct corun_set){c, {[CHAIN_TASKS] = cpu_class->demands[d]}});

    const size_t end = table->n_sets;
    for (size_t d = cpu_class->n_wide; d < cpu_class->n_demands; d++) {
        for (size_t s = cpu_class->first_set; !error && cpu_class->demands[d]->in_cgroup && s < end;
             s++) {
            struct corun_set set = table->sets[s];

            set.innermost[CHAIN_CGROUPS] = cpu_class->demands[d];
            if (corun_set_is_possible(&set, cpu_class))
                error = corun_table_add_set(table, set);
        }
    }
    return error;
}

static size_t cpu_class_most_keys(const struct cpu_class *cpu_class)
{
    size_t n = 0;

    for (size_t d = 0; d < cpu_class->n_wide; d++)
        n += cpu_class->demands[d]->mode == DEMAND_PINNED ? cpu_class->demands[d]->n_groups : 0;
    return n;
}

int corun_table_build(struct corun_table *table, const struct pool_demand *input)
{
    struct cpu_classes *classes = &table->classes;
    size_t n_keys = 0, n_guarantees = 0;

    *table = (struct corun_table){.input = input};
    int error = cpu_classes_build(classes, input);
    for (size_t d = 0; d < input->n_demands; d++) {
        const struct demand *demand = input->demands[d];

        if (demand->mode == DEMAND_FLEXIBLE && demand->min_share)
            n_guarantees += demand->n_groups;
        table->has_flexible_filters |=
            demand->mode == DEMAND_FLEXIBLE && demand_branch_filter(demand);
    }
    for (size_t c = 0; !error && c < classes->n; c++) {
        error = corun_table_add_sets(table, c);
        n_keys += cpu_class_most_keys(&classes->list[c]);
    }
    if (error || !ARRAY_NEW(table->placed, classes->first_placement[input->n_demands]) ||
        !ARRAY_NEW(table->keys, n_keys) || !ARRAY_NEW(table->guarantees, n_guarantees) ||
        !ARRAY_NEW(table->members, input->n_demands)) {
        corun_table_clear(table);
        return -ENOMEM;
    }
    for (size_t c = 0, used = 0; c < classes->n; c++) {
        classes->list[c].keys = table->keys + used;
        used += cpu_class_most_keys(&classes->list[c]);
    }
    table->has_guarantees = n_guarantees > 0;
    return 0;
}

void corun_table_clear(struct corun_table *table)
{
    cpu_classes_clear(&table->classes);
    free(table->sets);
    free(table->placed);
    free(table->keys);
    free(table->guarantees);
    free(table->members);
    *table = (struct corun_table){0};
}

size_t corun_table_list_members(const struct corun_table *table, const struct corun_set *set)
{
    const struct cpu_class *cpu_class = &table->classes.list[set->cpu_class];
    size_t n = 0;

    for (; n < cpu_class->n_wide; n++)
        table->members[n] = cpu_class->demands[n];
    corun_set_each(demand, set)
        if (cpu_class_has_demand(cpu_class, demand))
            table->members[n++] = demand;
    return n;
}

bool corun_table_set_has(const struct corun_table *table, const struct corun_set *set,
                         const struct demand *demand)
{
    if (!cpu_class_has_demand(&table->classes.list[set->cpu_class], demand))
        return false;
    return demand_is_cpu_wide(demand) ||
           demand_descends_from(set->innermost[demand->on_task ? CHAIN_TASKS : CHAIN_CGROUPS],
                                demand);
}

bool corun_table_is_placed(const struct corun_table *table, const struct demand *demand,
                           size_t cpu_class)
{
    const size_t placement = cpu_classes_find_placement(&table->classes, demand, cpu_class);

    return placement != PLACEMENT_NONE && table->placed[placement];
}

bool corun_table_hold_is_used(const struct corun_table *table, const struct corun_set *set,
                              const struct demand *hold)
{
    corun_set_each(demand, set)
        if (demand_is_inside(demand, hold) &&
            (demand_takes_turns(demand)
                 ? cpu_class_has_demand(&table->classes.list[set->cpu_class], demand)
                 : corun_table_is_placed(table, demand, set->cpu_class)))
            return true;
    return false;
}

static bool corun_table_takes_counters(const struct corun_table *table, const struct corun_set *set,
                                       const struct demand *demand)
{
    return demand->mode != DEMAND_FLEXIBLE &&
           corun_table_is_placed(table, demand, set->cpu_class) &&
           !(demand->mode == DEMAND_HOLD && corun_table_hold_is_used(table, set, demand));
}

static void load_add_demand(struct load *load, const struct demand *demand)
{
    for (size_t g = 0; g < demand->n_groups; g++)
        load_add(load, &demand->groups[g].load);
}

void corun_table_add_nested(const struct corun_table *table, const struct corun_set *set,
                            enum demand_mode mode, struct load *load)
{
    corun_set_each(demand, set)
        if (demand->mode == mode && corun_table_takes_counters(table, set, demand))
            load_add_demand(load, demand);
}

void corun_table_add_beside(const struct corun_table *table, const struct corun_set *set,
                            const struct demand *newcomer, struct load *load)
{
    corun_set_each(demand, set)
        if (!demand_is_inside(newcomer, demand) && corun_table_takes_counters(table, set, demand))
            load_add_demand(load, demand);
}

/*
 * Returns whether each hold in the set keeps its counters beside `newcomer`, if that is a pin or a
 * hold which is not itself inside a hold.
 */
static bool corun_table_spares_holds(const struct corun_table *table, const struct corun_set *set,
                                     const struct demand *newcomer)
{
    struct load load = table->classes.list[set->cpu_class].fixed;
    bool has_inner = false;

    /*
     * A CPU-wide newcomer needs no check here, because it also meets each hold in another set,
     * where nothing is inside the hold.
     */
    if (newcomer->hold || newcomer->mode == DEMAND_FLEXIBLE || demand_is_cpu_wide(newcomer))
        return true;
    corun_set_each(demand, set) {
        has_inner |= demand->hold != NULL;
        if (!demand->hold && demand->mode != DEMAND_FLEXIBLE &&
            corun_table_is_placed(table, demand, set->cpu_class))
            load_add_demand(&load, demand);
    }
    load_add_demand(&load, newcomer);
    load_add_events(&load, UNCONSTRAINED, table->input->floor);
    return !has_inner || load_fits(&load, table->input->model);
}

struct load corun_table_guaranteed_load(const struct corun_table *table,
                                        const struct corun_set *set, const struct demand *extra)
{
    const struct cpu_class *cpu_class = &table->classes.list[set->cpu_class];
    struct load load = cpu_class->fixed;

    corun_table_add_beside(table, set, extra, &load);
    if (extra && extra->mode == DEMAND_HOLD && corun_table_hold_is_used(table, set, extra))
        return load;
    for (size_t g = 0; extra && extra->mode != DEMAND_FLEXIBLE && g < extra->n_groups; g++) {
        const uint64_t key = extra->groups[g].key;

        if (!cpu_class_has_key(cpu_class, key) && !demand_has_key(extra, g, key))
            load_add(&load, &extra->groups[g].load);
    }
    return load;
}

/* Lists the minimum shares due in a set. A group that shares a pin's counters needs none. */
static size_t corun_table_gather_guarantees(const struct corun_table *table,
                                            const struct corun_set *set, const struct demand *extra)
{
    const size_t n_extra_pins = extra->mode == DEMAND_PINNED ? extra->n_groups : 0;
    size_t n = 0;

    for (size_t d = 0, n_members = corun_table_list_members(table, set); d < n_members; d++) {
        const struct demand *demand = table->members[d];

        if (demand->mode != DEMAND_FLEXIBLE || !demand->min_share ||
            (demand != extra && !corun_table_is_placed(table, demand, set->cpu_class)))
            continue;
        for (size_t g = 0; g < demand->n_groups; g++) {
            const struct group_demand *group = &demand->groups[g];

            if (!cpu_class_has_key(&table->classes.list[set->cpu_class], group->key) &&
                !demand_has_key(extra, n_extra_pins, group->key))
                n = guarantees_add(table->guarantees, n, group, demand->min_share);
        }
    }
    return n;
}

bool corun_table_set_admits(const struct corun_table *table, const struct corun_set *set,
                            const struct demand *demand)
{
    const struct pool_demand *input = table->input;
    const struct load guaranteed = corun_table_guaranteed_load(table, set, demand);
    struct load with_floor = guaranteed;

    if (demand->mode != DEMAND_FLEXIBLE)
        load_add_events(&with_floor, UNCONSTRAINED, input->floor);
    if (!load_fits(&with_floor, input->model) || !corun_table_spares_holds(table, set, demand))
        return false;
    return !table->has_guarantees ||
           guarantees_fit(table->guarantees, corun_table_gather_guarantees(table, set, demand),
                          &guaranteed, input->model);
}

static bool corun_table_class_admits(const struct corun_table *table, size_t c,
                                     const struct demand *demand)
{
    const struct cpu_class *cpu_class = &table->classes.list[c];

    for (size_t s = cpu_class->first_set; s < cpu_class->first_set + cpu_class->n_sets; s++)
        if (corun_table_set_has(table, &table->sets[s], demand) &&
            !corun_table_set_admits(table, &table->sets[s], demand))
            return false;
    return true;
}

static void corun_table_place_in(struct corun_table *table, const struct demand *demand,
                                 size_t placement)
{
    struct cpu_class *cpu_class = &table->classes.list[table->classes.placement_classes[placement]];

    table->placed[placement] = true;
    for (size_t g = 0;
         demand_is_cpu_wide(demand) && demand->mode != DEMAND_FLEXIBLE && g < demand->n_groups;
         g++) {
        const struct group_demand *group = &demand->groups[g];

        if (cpu_class_has_key(cpu_class, group->key))
            continue;
        if (group->key)
            cpu_class->keys[cpu_class->n_keys++] = group->key;
        load_add(&cpu_class->fixed, &group->load);
    }
}

void corun_table_unplace(struct corun_table *table)
{
    const struct cpu_classes *classes = &table->classes;

    for (size_t placement = 0; placement < classes->first_placement[table->input->n_demands];
         placement++)
        table->placed[placement] = false;
    for (size_t c = 0; c < classes->n; c++) {
        classes->list[c].fixed = (struct load){0};
        classes->list[c].n_keys = 0;
    }
}

void corun_table_place(struct corun_table *table, const struct demand *demand)
{
    const struct cpu_classes *classes = &table->classes;

    for (size_t placement = cpu_classes_first_placement(classes, demand);
         placement < cpu_classes_end_placement(classes, demand); placement++)
        corun_table_place_in(table, demand, placement);
}

static void corun_table_place_if_room(struct corun_table *table, const struct demand *demand)
{
    const struct cpu_classes *classes = &table->classes;

    for (size_t placement = cpu_classes_first_placement(classes, demand);
         placement < cpu_classes_end_placement(classes, demand); placement++) {
        const bool admitted =
            corun_table_class_admits(table, classes->placement_classes[placement], demand);

        if (demand->on_task && !admitted)
            return;
        if (!demand->on_task && admitted)
            corun_table_place_in(table, demand, placement);
    }
    if (demand->on_task)
        corun_table_place(table, demand);
}

static int compare_precedence(const void *a, const void *b)
{
    return demand_precedes(*(struct demand *const *)a, *(struct demand *const *)b) ? -1 : 1;
}

static bool demand_preempts(const struct demand *newcomer, const struct demand *demand)
{
    return newcomer->priority > demand->priority ||
           (newcomer->priority == demand->priority && !newcomer->preemptible);
}

int corun_table_place_granted(struct corun_table *table, const struct demand *newcomer)
{
    const struct pool_demand *input = table->input;
    AUTO(free_memory) const struct demand **preemptible = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(preemptible, input->n_demands))
        return -ENOMEM;
    for (size_t d = 0; d < input->n_demands; d++) {
        const struct demand *demand = input->demands[d];

        if (demand->state != DEMAND_GRANTED || !demand_is_guaranteed(demand))
            continue;
        if (!demand->preemptible)
            corun_table_place(table, demand);
        else if (!newcomer || !demand_preempts(newcomer, demand))
            preemptible[n++] = demand;
    }
    qsort(preemptible, n, sizeof(struct demand *), compare_precedence);
    for (size_t i = 0; i < n; i++)
        corun_table_place_if_room(table, preemptible[i]);
    return 0;
}

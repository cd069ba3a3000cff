/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/plan.h"

#include <errno.h>
#include <math.h>

#include "daemon/arbiter/cpu_list.h"
#include "daemon/arbiter/rivals.h"
#include "daemon/arbiter/slice.h"
#include "daemon/arbiter/units.h"
#include "daemon/base/array.h"

static void plan_make_room(struct plan *plan, size_t s)
{
    const struct corun_table *table = &plan->table;
    const struct corun_set *set = &table->sets[s];
    struct corun_room *room = &plan->rooms[s];

    *room = (struct corun_room){.guaranteed = table->classes.list[set->cpu_class].fixed};
    if (plan->cpu_lists[set->cpu_class].is_bounded)
        load_add(&room->guaranteed, &plan->cpu_lists[set->cpu_class].bound);
    corun_table_add_nested(table, set, DEMAND_HOLD, &room->guaranteed);
    corun_table_add_nested(table, set, DEMAND_PINNED, &room->task_pins);
    room->heeds_pins = table->input->by_open;

    const bool has_pins = load_size(&room->task_pins);
    for (size_t d = 0, n = corun_table_list_members(table, set); d < n; d++) {
        const struct demand *demand = table->members[d];

        if (demand->state != DEMAND_GRANTED || demand->mode == DEMAND_PINNED)
            continue;
        room->heeds_pins |= has_pins && demand_takes_turns(demand) && demand->min_share;
        room->matters |= !demand_is_cpu_wide(demand) ||
                         (has_pins && demand_takes_turns(demand) && demand_branch_filter(demand));
        room->held |= demand->mode == DEMAND_HOLD && !corun_table_hold_is_used(table, set, demand);
    }
    room->matters |= corun_set_is_cpu_wide(set) || room->heeds_pins;
}

static void plan_find_pins(const struct plan *plan)
{
    const struct corun_table *table = &plan->table;
    struct cpuset pinned = {0};

    for (size_t s = 0; s < table->n_sets; s++) {
        if (!load_size(&plan->rooms[s].task_pins))
            continue;
        cpuset_unite(&pinned, &table->classes.list[table->sets[s].cpu_class].cpus);
        corun_set_each(demand, &table->sets[s])
            plan->allocations[demand->index]->meets_pins = true;
    }
    for (size_t d = 0; d < table->input->n_demands; d++) {
        const struct demand *demand = table->input->demands[d];

        plan->allocations[d]->meets_pins |=
            !demand->on_task && cpuset_overlaps(demand->cpus, &pinned);
    }
}

/*
 * A task's group is not starved merely because pins fill the PMU in one corun set. The kernel
 * leaves the group off there, and it counts elsewhere. The kernel gives no such protection to a
 * hold or to the branch recorder.
 */
static int plan_try_set(struct plan *plan, struct unit *unit, size_t s)
{
    const struct corun_table *table = &plan->table;

    if (unit->last_set == s + 1)
        return 0;
    unit->last_set = s + 1;

    const struct load guaranteed =
        corun_room_guaranteed_load(&plan->rooms[s], unit_heeds_pins(unit));
    if (!load_fits_with(&guaranteed, &unit->group->load, table->input->model)) {
        struct load holds = {0};

        corun_table_add_nested(table, &table->sets[s], DEMAND_HOLD, &holds);
        unit->starved |= !unit->demand->on_task || table->input->by_open || load_size(&holds) ||
                         unit->group->load.filter;
        return 0;
    }
    if (!ARRAY_GROW(unit->sets, unit->n_sets))
        return -ENOMEM;
    unit->sets[unit->n_sets++] = s;
    return 0;
}

static int plan_find_sets(struct plan *plan)
{
    const struct corun_table *table = &plan->table;

    for (size_t s = 0; plan->n_units && s < table->n_sets; s++) {
        const size_t n =
            plan->rooms[s].matters ? corun_table_list_members(table, &table->sets[s]) : 0;

        for (size_t d = 0; d < n; d++) {
            const struct demand *demand = table->members[d];

            for (size_t g = 0; demand_takes_turns(demand) && g < demand->n_groups; g++) {
                const size_t u = plan_class_slots(plan, demand, table->sets[s].cpu_class)[g];

                if (u != UNIT_ALWAYS && plan_try_set(plan, &plan->units[u], s) < 0)
                    return -ENOMEM;
            }
        }
    }
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];

        unit->starved |= unit->n_sets == 0;
        if (unit->starved)
            unit->n_sets = 0;
    }
    return 0;
}

/* Returns the unit of an equal group if there is one from `first` on, and otherwise adds a unit. */
static size_t plan_find_unit(struct plan *plan, const struct demand *demand, size_t index,
                             size_t first)
{
    const struct group_demand *group = &demand->groups[index];
    const struct slice_credit *carried = &plan->allocations[demand->index]->groups[index].carried;
    size_t u = group->key ? first : plan->n_units;

    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each unit below n_units has a group. */
    while (u < plan->n_units && plan->units[u].group->key != group->key)
        u++;
    if (u < plan->n_units) {
        plan->units[u].shared |= plan->units[u].demand != demand;
        plan->units[u].guarantee = fmax(plan->units[u].guarantee, demand->min_share / 100.0);
        return u;
    }
    plan->units[plan->n_units++] = (struct unit){
        .demand = demand,
        .group = group,
        .allocation = plan->allocations[demand->index],
        .rival = u,
        .share = 1,
        .guarantee = demand->min_share / 100.0,
        .credit = carried->credit,
        .owed = carried->owed,
        .on = carried->was_on,
    };
    return u;
}

static void plan_assign_units(struct plan *plan)
{
    const struct pool_demand *input = plan->table.input;
    const struct cpu_classes *classes = &plan->table.classes;

    for (size_t c = 0; c < classes->n; c++) {
        const struct cpu_class *cpu_class = &classes->list[c];

        for (size_t d = 0, first = plan->n_units; d < cpu_class->n_demands; d++) {
            const struct demand *demand = cpu_class->demands[d];

            for (size_t g = 0;
                 !demand->on_task && demand_takes_turns(demand) && g < demand->n_groups; g++)
                plan_class_slots(plan, demand, c)[g] =
                    cpu_class_has_key(cpu_class, demand->groups[g].key)
                        ? UNIT_ALWAYS
                        : plan_find_unit(plan, demand, g, first);
        }
    }
    for (size_t d = 0; d < input->n_demands; d++) {
        const struct demand *demand = input->demands[d];

        for (size_t g = 0; demand->on_task && demand_takes_turns(demand) && g < demand->n_groups;
             g++)
            plan_slots(plan, demand, 0)[g] = plan_find_unit(plan, demand, g, 0);
    }
}

/* The units of one class are adjacent. */
static void plan_list_members(struct plan *plan)
{
    struct unit **next = plan->list_members;

    for (struct unit *unit = plan->units; unit < plan->units + plan->n_units; unit++) {
        if (!demand_is_cpu_wide(unit->demand) || !unit_takes_counters(unit))
            continue;
        unit->list = &plan->cpu_lists[plan->table.sets[unit->sets[0]].cpu_class];
        if (!unit->list->n_members++)
            unit->list->members = next;
        *next++ = unit;
    }
}

/* Returns whether one of the demand's groups is a member of the class's list. */
static bool plan_lists_demand(const struct plan *plan, const struct demand *demand,
                              size_t cpu_class)
{
    for (size_t g = 0; demand_takes_turns(demand) && g < demand->n_groups; g++) {
        const size_t u = plan_class_slots(plan, demand, cpu_class)[g];

        if (u != UNIT_ALWAYS && plan->units[u].list)
            return true;
    }
    return false;
}

/* Computes the tasks' shares again, from the counters that the bounded CPU lists leave. */
static int plan_share_again(struct plan *plan, size_t n_groups)
{
    const struct corun_table *table = &plan->table;

    for (size_t s = 0; s < table->n_sets; s++)
        plan_make_room(plan, s);
    for (size_t d = 0; d < table->input->n_demands; d++)
        plan->allocations[d]->contended = false;
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];

        unit->rival = unit_is_bounded(unit) ? (size_t)(unit->list->members[0] - plan->units) : u;
        if (!unit->list || !(unit->list->is_bounded || unit->list->rotates))
            unit->share = 1;
    }
    for (size_t c = 0; c < table->classes.n; c++) {
        const struct cpu_class *cpu_class = &table->classes.list[c];

        for (size_t d = 0; plan->cpu_lists[c].takes_turns && d < cpu_class->n_wide; d++)
            plan->allocations[cpu_class->demands[d]->index]->contended |=
                plan_lists_demand(plan, cpu_class->demands[d], c);
    }
    return plan_share(plan, n_groups);
}

static bool allocation_deny(struct allocation *allocation, const struct cpu_class *cpu_class)
{
    if (!allocation->denied && !ARRAY_NEW(allocation->denied, 1))
        return false;
    cpuset_unite(allocation->denied, &cpu_class->cpus);
    allocation->is_denied = true;
    return true;
}

static void allocation_reset(struct allocation *allocation, unsigned room)
{
    if (allocation->denied)
        *allocation->denied = (struct cpuset){0};
    *allocation = (struct allocation){
        .groups = allocation->groups, .denied = allocation->denied, .room = room};
}

static int plan_report(const struct plan *plan, const struct demand *demand)
{
    struct allocation *allocation = plan->allocations[demand->index];
    const struct cpu_classes *classes = &plan->table.classes;

    for (size_t g = 0; g < demand->n_groups; g++)
        allocation->groups[g].share = demand->state == DEMAND_GRANTED;
    for (size_t placement = cpu_classes_first_placement(classes, demand);
         demand->state == DEMAND_GRANTED && placement < cpu_classes_end_placement(classes, demand);
         placement++) {
        const struct cpu_class *cpu_class = &classes->list[classes->placement_classes[placement]];
        bool is_denied = demand->mode != DEMAND_FLEXIBLE && !plan->table.placed[placement];

        for (size_t g = 0; demand->mode == DEMAND_FLEXIBLE && g < demand->n_groups; g++) {
            const size_t u = plan_slots(plan, demand, placement)[g];

            if (u == UNIT_ALWAYS)
                continue;
            const struct unit *unit = &plan->units[u];
            allocation->groups[g].share =
                fmin(allocation->groups[g].share, unit->starved ? 0 : unit->share);
            is_denied |= unit->starved;
        }
        if (is_denied && !allocation_deny(allocation, cpu_class))
            return -ENOMEM;
    }
    return 0;
}

/*
 * The arrays are one block, which starts at `units`. glibc keeps free memory up to twice the
 * largest block that it has unmapped. With separate arrays it would return a large machine's plan
 * to the kernel, and each decision would fault the pages in again.
 */
static bool plan_allocate(struct plan *plan, size_t n_slots)
{
    const size_t n_sets = plan->table.n_sets, n_classes = plan->table.classes.n;

    plan->units = calloc(1, n_slots * (sizeof *plan->units + sizeof *plan->top_credit +
                                       2 * sizeof(struct unit *) + sizeof *plan->unit_of) +
                                n_sets * sizeof *plan->rooms + n_classes * sizeof *plan->cpu_lists);
    if (!plan->units)
        return false;
    /* The types with 64-bit members come first, so that each array is aligned. */
    plan->rooms = (void *)(plan->units + n_slots);
    plan->cpu_lists = (void *)(plan->rooms + n_sets);
    plan->top_credit = (void *)(plan->cpu_lists + n_classes);
    plan->order = (void *)(plan->top_credit + n_slots);
    plan->list_members = plan->order + n_slots;
    plan->unit_of = (void *)(plan->list_members + n_slots);
    return true;
}

static int plan_make(struct plan *plan, const struct pool_demand *input)
{
    struct corun_table *table = &plan->table;
    size_t n_groups = 0, n_slots = 0;

    if (corun_table_build(table, input) < 0 || corun_table_place_granted(table, NULL) < 0 ||
        !ARRAY_NEW(plan->first_slot, input->n_demands))
        return -ENOMEM;
    for (size_t d = 0; d < input->n_demands; d++) {
        const struct demand *demand = input->demands[d];
        const size_t n_placements = cpu_classes_end_placement(&table->classes, demand) -
                                    cpu_classes_first_placement(&table->classes, demand);

        plan->first_slot[d] = n_slots;
        if (demand_takes_turns(demand)) {
            n_groups += demand->n_groups;
            n_slots += demand->n_groups * (demand->on_task ? 1 : n_placements);
        }
        allocation_reset(plan->allocations[d], input->model->counters);
    }
    if (!plan_allocate(plan, n_slots))
        return -ENOMEM;
    for (size_t s = 0; s < table->n_sets; s++)
        plan_make_room(plan, s);
    plan_find_pins(plan);
    plan_assign_units(plan);
    if (plan_find_sets(plan) < 0 || plan_share(plan, n_groups) < 0)
        return -ENOMEM;
    plan_list_members(plan);

    const int has_bound = plan_arrange_cpu_lists(plan);
    if (has_bound < 0 || (has_bound && plan_share_again(plan, n_groups) < 0))
        return -ENOMEM;
    plan_find_rotation(plan);
    for (size_t d = 0; d < input->n_demands; d++)
        if (plan_report(plan, input->demands[d]) < 0)
            return -ENOMEM;
    for (size_t u = 0; u < plan->n_units; u++) {
        plan->units[u].rotates = plan->units[u].allocation->rotates;
        plan->order[u] = &plan->units[u];
        /* A pack runs whole, so a list with a group that the broker slices is not packed. */
        if (plan->units[u].list && plan->units[u].allocation->contended && !plan->units[u].rotates)
            plan->units[u].list->rotates = false;
    }
    return 0;
}

int plan_new(struct plan **plan, const struct pool_demand *input,
             struct allocation *const *allocations, uint64_t slice)
{
    struct plan *made = calloc(1, sizeof *made);

    if (made)
        made->allocations = allocations;
    if (!made || plan_make(made, input) < 0) {
        plan_free(made);
        return -ENOMEM;
    }
    plan_choose(made, slice);
    *plan = made;
    return 0;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t u = 0; u < plan->n_units; u++) {
        const struct unit *unit = &plan->units[u];

        unit->allocation->groups[unit->group - unit->demand->groups].carried =
            (struct slice_credit){unit->credit, unit->owed, unit->on};
        free(unit->sets);
    }
    corun_table_clear(&plan->table);
    free(plan->units);
    free(plan->first_slot);
    free(plan);
}

bool plan_runs(const struct plan *plan, const struct demand *demand, size_t group, int cpu)
{
    const struct cpu_classes *classes = &plan->table.classes;
    const size_t placement =
        demand->on_task ? cpu_classes_first_placement(classes, demand)
                        : cpu_classes_find_placement(classes, demand, classes->class_of[cpu]);

    if (placement >= cpu_classes_end_placement(classes, demand))
        return false;
    if (!demand_takes_turns(demand))
        return plan->table.placed[placement];
    const size_t u = plan_slots(plan, demand, placement)[group];
    return u == UNIT_ALWAYS || plan->units[u].on;
}

bool plan_next_pack(const struct plan *plan, int cpu, size_t *cursor, struct cpu_pack *pack)
{
    const struct cpu_list *list = &plan->cpu_lists[plan->table.classes.class_of[cpu]];

    if (!list->rotates || *cursor == list->n_members)
        return false;
    const struct unit *first = list->members[*cursor];
    pack->n_groups = 0;
    pack->n_pads = first->n_pads;
    pack->pad_constraint = list->pad_constraint;
    do {
        const struct unit *unit = list->members[(*cursor)++];

        pack->groups[pack->n_groups++] =
            (struct pack_group){unit->demand, (size_t)(unit->group - unit->demand->groups)};
    } while (*cursor < list->n_members && pack->n_groups < PACK_GROUPS_MAX &&
             list->members[*cursor]->pack == first->pack);
    return true;
}

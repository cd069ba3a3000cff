/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/rivals.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/arbiter/share.h"
#include "daemon/arbiter/units.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static size_t plan_root(struct plan *plan, size_t u)
{
    while (plan->units[u].rival != u) {
        plan->units[u].rival = plan->units[plan->units[u].rival].rival;
        u = plan->units[u].rival;
    }
    return u;
}

static bool unit_is_in_set(const struct unit *unit, size_t s)
{
    size_t low = 0, high = unit->n_sets;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (unit->sets[middle] < s)
            low = middle + 1;
        else
            high = middle;
    }
    return low < unit->n_sets && unit->sets[low] == s;
}

/* The units of one corun set, numbered as the groups of a share problem. */
struct share_scratch {
    struct share_request *requests;
    size_t n_requests;
    size_t *units; /* the unit of each group */
    size_t n_groups;
    size_t *group_of; /* the group of each unit; valid only if `units` maps it back */
    double *limit;    /* each group's smallest share of the resources divided so far */

    /* These describe the resource that is being divided. */
    unsigned *cost;
    size_t *payer; /* by group: the group that pays for all that share the resource */
    struct share_request *competing;
    double *share;
};

static void share_scratch_clear(struct share_scratch *scratch)
{
    free(scratch->requests);
    free(scratch->units);
    free(scratch->group_of);
    free(scratch->limit);
    free(scratch->cost);
    free(scratch->payer);
    free(scratch->competing);
    free(scratch->share);
}

static void share_scratch_gather(struct share_scratch *scratch, const struct plan *plan, size_t s)
{
    const struct corun_table *table = &plan->table;
    const struct corun_set *set = &table->sets[s];

    scratch->n_requests = scratch->n_groups = 0;
    for (size_t d = 0, n = corun_table_list_members(table, set); d < n; d++) {
        const struct demand *demand = table->members[d];

        for (size_t g = 0; demand_takes_turns(demand) && g < demand->n_groups; g++) {
            const size_t u = plan_class_slots(plan, demand, set->cpu_class)[g];

            if (u == UNIT_ALWAYS || unit_is_bounded(&plan->units[u]) ||
                !unit_is_in_set(&plan->units[u], s))
                continue;
            if (scratch->group_of[u] >= scratch->n_groups ||
                scratch->units[scratch->group_of[u]] != u) {
                scratch->group_of[u] = scratch->n_groups;
                scratch->limit[scratch->n_groups] = 1;
                scratch->units[scratch->n_groups++] = u;
            }
            scratch->requests[scratch->n_requests++] =
                (struct share_request){.demand = demand, .group = scratch->group_of[u]};
        }
    }
}

static const struct load *share_scratch_load(const struct share_scratch *scratch,
                                             const struct plan *plan, size_t group)
{
    return &plan->units[scratch->units[group]].group->load;
}

/*
 * Divides `room` items of one resource by `cost` and `payer`, and lowers each group's limit to its
 * share. The caller divides scarcer resources first, so that a lease can use elsewhere the time
 * that one of its groups is denied.
 */
static int share_scratch_divide(struct share_scratch *scratch, int room)
{
    double demand = 0;
    size_t n = 0;

    for (size_t g = 0; g < scratch->n_groups; g++)
        scratch->share[g] = 0;
    for (size_t g = 0; g < scratch->n_groups; g++)
        scratch->share[scratch->payer[g]] =
            fmax(scratch->share[scratch->payer[g]], scratch->limit[g]);
    for (size_t g = 0; g < scratch->n_groups; g++)
        demand += scratch->share[g] * scratch->cost[g];
    if (demand <= room + 1e-6)
        return 0;
    for (const struct share_request *request = scratch->requests;
         request < scratch->requests + scratch->n_requests; request++) {
        const size_t payer = scratch->payer[request->group];

        if (scratch->cost[payer])
            scratch->competing[n++] =
                (struct share_request){request->demand, payer, scratch->share[payer]};
    }
    if (share_solve(&(struct share_problem){MAX(room, 0), scratch->cost, scratch->share,
                                            scratch->n_groups, scratch->competing, n}) < 0)
        return -ENOMEM;
    for (size_t g = 0; g < scratch->n_groups; g++)
        if (scratch->cost[g])
            scratch->limit[g] = fmin(scratch->limit[g], scratch->share[scratch->payer[g]]);
    return 0;
}

/* A CPU has one branch recorder, which all groups with the same filter share. */
static int share_scratch_divide_recorder(struct share_scratch *scratch, const struct plan *plan)
{
    for (size_t g = 0; g < scratch->n_groups; g++) {
        const uint16_t filter = share_scratch_load(scratch, plan, g)->filter;

        scratch->cost[g] = filter != 0;
        for (scratch->payer[g] = 0;
             share_scratch_load(scratch, plan, scratch->payer[g])->filter != filter;)
            scratch->payer[g]++;
    }
    return share_scratch_divide(scratch, 1);
}

static bool loads_have_same_values(const struct load *a, const struct load *b)
{
    return a->n_values == b->n_values && memcmp(a->values, b->values, sizeof a->values) == 0 &&
           memcmp(a->value_sets, b->value_sets, sizeof a->value_sets) == 0;
}

static int share_scratch_divide_registers(struct share_scratch *scratch, const struct plan *plan,
                                          unsigned set, const struct load *guaranteed)
{
    const struct counter_model *model = plan->table.input->model;
    const int room = load_registers_left(guaranteed, set, model);

    for (size_t g = 0; g < scratch->n_groups; g++) {
        const struct load *load = share_scratch_load(scratch, plan, g);
        struct load both = *guaranteed;

        load_add(&both, load);
        scratch->cost[g] = (unsigned)MAX(room - load_registers_left(&both, set, model), 0);
        scratch->payer[g] = scratch->cost[g] ? 0 : g;
        while (!loads_have_same_values(share_scratch_load(scratch, plan, scratch->payer[g]), load))
            scratch->payer[g]++;
    }
    return room > 0 ? share_scratch_divide(scratch, room) : 0;
}

static int share_scratch_divide_counters(struct share_scratch *scratch, const struct plan *plan,
                                         const struct counter_set *set,
                                         const struct load *guaranteed)
{
    const struct counter_model *model = plan->table.input->model;
    const int room = load_counters_left(guaranteed, set, model);

    for (size_t g = 0; g < scratch->n_groups; g++) {
        scratch->cost[g] =
            (unsigned)(set->size -
                       load_counters_left(share_scratch_load(scratch, plan, g), set, model));
        scratch->payer[g] = g;
    }
    /*
     * A small set that a task's pin fills is not divided, because the kernel displaces these groups
     * only while that task runs.
     */
    return room > 0 || counter_set_confines(set, UNCONSTRAINED)
               ? share_scratch_divide(scratch, room)
               : 0;
}

/* Marks groups as competing: all of them, or only those that record branches. */
static void plan_join_rivals(struct plan *plan, const struct share_scratch *scratch, bool all)
{
    size_t root = SIZE_MAX;

    for (const struct share_request *request = scratch->requests;
         request < scratch->requests + scratch->n_requests; request++) {
        const size_t u = scratch->units[request->group];

        if (!all && !share_scratch_load(scratch, plan, request->group)->filter)
            continue;
        if (root == SIZE_MAX)
            root = plan_root(plan, u);
        plan->units[u].share =
            fmin(plan->units[u].share, fmax(scratch->limit[request->group], 1e-4));
        plan->units[plan_root(plan, u)].rival = root;
        plan->allocations[request->demand->index]->contended = true;
    }
}

/* Returns what occupies the counters before these groups do, and notes it in their allocations. */
static struct load plan_guaranteed_load(struct plan *plan, const struct share_scratch *scratch,
                                        struct corun_room *room)
{
    const struct counter_model *model = plan->table.input->model;
    bool heeds_pins = false;
    unsigned pressure = 0;

    for (const struct share_request *request = scratch->requests;
         request < scratch->requests + scratch->n_requests; request++) {
        heeds_pins |=
            request->demand->on_task || share_scratch_load(scratch, plan, request->group)->filter;
        pressure = MAX(pressure, request->demand->pressure);
    }
    struct load guaranteed = corun_room_guaranteed_load(room, heeds_pins);

    /*
     * `pressure`, the counters that outsiders seem to use, is a guess. It is therefore capped to
     * leave room for the largest group.
     */
    for (size_t g = 0; pressure && g < scratch->n_groups; g++) {
        struct load both = guaranteed;

        load_add(&both, share_scratch_load(scratch, plan, g));
        pressure = MIN(pressure, load_spare(&both, model));
    }
    load_add_events(&room->guaranteed, UNCONSTRAINED, pressure);
    load_add_events(&guaranteed, UNCONSTRAINED, pressure);
    room->held |= pressure > 0;

    const unsigned n_free = load_spare(&guaranteed, model);
    for (const struct share_request *request = scratch->requests;
         request < scratch->requests + scratch->n_requests; request++) {
        struct allocation *allocation = plan->allocations[request->demand->index];

        if (n_free < allocation->room ||
            (n_free == allocation->room &&
             load_size(&guaranteed) >= load_size(&allocation->guaranteed))) {
            allocation->room = n_free;
            allocation->guaranteed = guaranteed;
        }
    }
    return guaranteed;
}

static int plan_share_set(struct plan *plan, struct share_scratch *scratch, size_t s)
{
    const struct counter_model *model = plan->table.input->model;
    int error = 0;

    share_scratch_gather(scratch, plan, s);

    const struct load guaranteed = plan_guaranteed_load(plan, scratch, &plan->rooms[s]);
    struct load all = guaranteed;
    for (size_t g = 0; g < scratch->n_groups; g++)
        load_add(&all, share_scratch_load(scratch, plan, g));
    const bool filters_clash = all.filter == FILTER_CLASH && guaranteed.filter != FILTER_CLASH;
    all.filter = 0;
    const bool is_crowded = !load_fits(&all, model);

    if (filters_clash)
        error = share_scratch_divide_recorder(scratch, plan);
    for (unsigned r = 0; !error && is_crowded && r < model->n_register_sets; r++)
        error = share_scratch_divide_registers(scratch, plan, r, &guaranteed);
    for (unsigned c = 0; !error && is_crowded && c < model->n_sets; c++)
        if (load_counters_left(&all, &model->sets[c], model) < 0)
            error = share_scratch_divide_counters(scratch, plan, &model->sets[c], &guaranteed);
    /* A group that does not fit keeps the kernel from scheduling any that follow it. */
    plan->rooms[s].is_crowded = is_crowded || filters_clash;
    if (plan->rooms[s].is_crowded)
        plan_join_rivals(plan, scratch, is_crowded);
    return error;
}

int plan_share(struct plan *plan, size_t n_groups)
{
    AUTO(share_scratch_clear) struct share_scratch scratch = {0};

    if (!ARRAY_NEW(scratch.requests, n_groups) || !ARRAY_NEW(scratch.units, n_groups) ||
        !ARRAY_NEW(scratch.group_of, plan->n_units) || !ARRAY_NEW(scratch.cost, n_groups) ||
        !ARRAY_NEW(scratch.limit, n_groups) || !ARRAY_NEW(scratch.payer, n_groups) ||
        !ARRAY_NEW(scratch.competing, n_groups) || !ARRAY_NEW(scratch.share, n_groups))
        return -ENOMEM;
    for (size_t s = 0; plan->n_units && s < plan->table.n_sets; s++)
        if (plan->rooms[s].matters && plan_share_set(plan, &scratch, s) < 0)
            return -ENOMEM;
    for (size_t u = 0; u < plan->n_units; u++)
        plan->units[u].rival = plan_root(plan, u);
    return 0;
}

static bool plan_unit_may_rotate(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_sets; i++) {
        const struct corun_room *room = &plan->rooms[unit->sets[i]];
        const struct load guaranteed = corun_room_guaranteed_load(room, unit->demand->on_task);

        if (room->held ||
            !load_fits_with(&guaranteed, &unit->group->pack, plan->table.input->model))
            return false;
    }
    return unit_may_rotate(unit);
}

/*
 * Returns whether the kernel may rotate `unit` together with its rival `root`. Packs of one size
 * all get the same time, and fill the counters if that size divides their number. That is fair to
 * nested task leases whose shares are about equal.
 */
static bool plan_unit_matches(const struct plan *plan, const struct unit *unit,
                              const struct unit *root)
{
    const struct counter_model *model = plan->table.input->model;

    for (size_t i = 0; i < unit->n_sets; i++) {
        struct load load = corun_room_guaranteed_load(&plan->rooms[unit->sets[i]], true);

        if (!load_size(&unit->group->pack))
            return false;
        for (unsigned n = load_spare_for(&load, &unit->group->pack, model); n > 0; n--)
            load_add(&load, &unit->group->pack);
        if (load_spare(&load, model))
            return false;
    }
    return unit->demand->on_task && unit_is_short(unit) &&
           fabs(unit->share - root->share) <= 0.1 * root->share &&
           load_size(&unit->group->pack) == load_size(&root->group->pack);
}

/*
 * The kernel's rotation costs the broker nothing, but gives every group the same time, which is
 * fair to a lease that has no rival. Beside a task's pin the broker slices instead, because time
 * lost to the pin could not be told from time lost to rotation. cpu_list.c has already decided for
 * the CPU-wide leases.
 */
void plan_find_rotation(struct plan *plan)
{
    const struct pool_demand *input = plan->table.input;
    bool settled = false;

    for (size_t d = 0; d < input->n_demands; d++) {
        struct allocation *allocation = plan->allocations[d];

        if (!demand_is_cpu_wide(input->demands[d]))
            allocation->rotates = !input->by_open && !input->slices_all && !allocation->meets_pins;
        allocation->rotates &= allocation->contended;
    }
    for (size_t u = 0; u < plan->n_units; u++) {
        const struct unit *unit = &plan->units[u];

        plan->units[unit->rival].has_several_leases |=
            plan->units[unit->rival].demand != unit->demand;
    }
    for (size_t u = 0; u < plan->n_units; u++) {
        const struct unit *unit = &plan->units[u], *root = &plan->units[unit->rival];

        if (!demand_is_cpu_wide(unit->demand) &&
            (!plan_unit_may_rotate(plan, unit) ||
             (root->has_several_leases && !plan_unit_matches(plan, unit, root))))
            unit->allocation->rotates = false;
    }
    /* The kernel rotates either all the leases that compete with each other, or none of them. */
    while (!settled) {
        settled = true;
        for (size_t u = 0; u < plan->n_units; u++) {
            struct allocation *own = plan->units[u].allocation;
            struct allocation *rival = plan->units[plan->units[u].rival].allocation;

            settled &= own->rotates == rival->rotates;
            own->rotates = rival->rotates = own->rotates && rival->rotates;
        }
    }
}

/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/slice.h"

#include <math.h>

#include "daemon/arbiter/share.h"
#include "daemon/arbiter/units.h"
#include "daemon/arbiter/usage.h"
#include "daemon/base/array.h"

/* A unit's credit or debt is limited to this many slices. */
static const double memory = 32;

/*
 * A unit that should always run gets this many slices of credit, so that jitter does not stop it.
 */
static const double head_start = 3;

void plan_charge(struct plan *plan, uint64_t elapsed)
{
    const double time = (double)elapsed;
    const double bound = memory * fmax(plan->slice, time);

    for (size_t u = 0; u < plan->n_units; u++)
        plan->top_credit[u] = -INFINITY;
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];

        if (unit->starved || unit->rotates || !unit->allocation->contended) {
            unit->credit = unit->owed = 0;
            continue;
        }
        unit->credit += time - (unit->on ? time / unit->share : 0);
        unit->owed = fmax(
            unit->owed + time * (fmin(unit->guarantee * MIN_SHARE_MARGIN, 1) - unit->on), -bound);
        plan->top_credit[unit->rival] =
            fmax(plan->top_credit[unit->rival], unit->credit - plan->slice / unit->share);
    }
    /*
     * Groups that do not pack perfectly all fall behind their shares. Reducing their credit
     * together keeps their proportions, and keeps a new lease from waiting behind old credit.
     */
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];
        const double excess = plan->top_credit[unit->rival] - 2 * head_start * plan->slice;

        unit->credit = fmax(unit->credit - fmax(excess, 0), -bound - plan->slice / unit->share);
    }
}

static double unit_rank(const struct unit *unit, double slice)
{
    const double tier = 1e15;

    if (unit->demand->frozen && unit->on && !unit->shared)
        return 2 * tier;
    if (unit->guarantee > 0 && unit->owed > slice)
        return tier + unit->owed;
    return unit->credit - slice / unit->share + (unit_is_short(unit) ? 0 : head_start * slice);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct unit *a = *(struct unit *const *)left, *b = *(struct unit *const *)right;

    return a->rank != b->rank ? ORDER_OF(b->rank, a->rank) : ORDER_OF(a, b);
}

static bool plan_unit_fits(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_sets; i++) {
        const struct corun_room *room = &plan->rooms[unit->sets[i]];
        struct load load = corun_room_guaranteed_load(room, unit_heeds_pins(unit) || room->task_on);

        load_add(&load, &room->on);
        if (!load_fits_with(&load, &unit->group->load, plan->table.input->model))
            return false;
    }
    return true;
}

static bool cpu_list_try_unit(struct cpu_list *list, const struct unit *unit,
                              const struct counter_model *model)
{
    struct load on = list->on;

    load_add(&on, &unit->group->load);
    if (!load_is_within(&on, &list->bound, model))
        return false;
    list->on = on;
    return true;
}

static bool plan_try_unit(struct plan *plan, const struct unit *unit)
{
    if (unit->starved)
        return false;
    if (unit->rotates)
        return true;
    if (unit->demand->frozen && !unit->on && !unit->shared && unit->allocation->contended)
        return false;
    if (unit_is_bounded(unit))
        return cpu_list_try_unit(unit->list, unit, plan->table.input->model);
    if (!plan_unit_fits(plan, unit))
        return false;
    for (size_t i = 0; i < unit->n_sets; i++) {
        struct corun_room *room = &plan->rooms[unit->sets[i]];

        load_add(&room->on, &unit->group->load);
        room->task_on |= unit_heeds_pins(unit);
    }
    return true;
}

void plan_choose(struct plan *plan, uint64_t slice)
{
    plan->slice = (double)slice;
    for (size_t s = 0; s < plan->table.n_sets; s++) {
        plan->rooms[s].on = (struct load){0};
        plan->rooms[s].task_on = false;
    }
    for (size_t c = 0; c < plan->table.classes.n; c++)
        plan->cpu_lists[c].on = (struct load){0};
    for (size_t u = 0; u < plan->n_units; u++)
        plan->units[u].rank = unit_rank(&plan->units[u], plan->slice);
    qsort(plan->order, plan->n_units, sizeof(struct unit *), compare_ranks);
    for (size_t u = 0; u < plan->n_units; u++)
        plan->order[u]->on = plan_try_unit(plan, plan->order[u]);
}

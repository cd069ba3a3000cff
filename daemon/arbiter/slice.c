/* SPDX-License-Identifier: MIT */
/* Turning a plan's shares into slices: earliest deadline first, then fill what is left. */
#include <math.h>

#include "daemon/arbiter/plan_private.h"
#include "daemon/arbiter/share.h"
#include "daemon/base/array.h"

/* In slices: how long a unit's luck, good or bad, is remembered. */
static const double memory = 32;

/* In slices: a head start that keeps jitter from interrupting a unit that is due all the time. */
static const double head_start = 3;

void plan_charge(struct plan *plan, uint64_t elapsed)
{
    const double time = (double)elapsed;
    const double bound = memory * fmax(plan->slice, time);

    for (size_t u = 0; u < plan->n_units; u++)
        plan->top_credit[u] = -INFINITY;
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];

        if (unit->starved || unit->rotates || !unit->bid->contended) {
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
     * Groups that do not pack perfectly all fall behind. Moving them back together keeps their
     * proportions, and keeps a newcomer from waiting behind an old debt.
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

    if (unit->bid->frozen && unit->on && !unit->shared)
        return 2 * tier;
    if (unit->guarantee > 0 && unit->owed > slice)
        return tier + unit->owed;
    return unit->credit - slice / unit->share + (unit->share > 0.999 ? head_start * slice : 0);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct unit *a = *(struct unit *const *)left, *b = *(struct unit *const *)right;

    return a->rank != b->rank ? ORDER_OF(b->rank, a->rank) : ORDER_OF(a, b);
}

static bool plan_unit_fits(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_scenes; i++) {
        const struct arena *arena = &plan->arenas[unit->scenes[i]];
        struct load load = arena_firm_load(arena, unit_heeds_pins(unit) || arena->task_on);

        load_add(&load, &arena->on);
        if (!load_fits_with(&load, &unit->claim->load, plan->stage.market->model))
            return false;
    }
    return true;
}

static bool plan_try_unit(struct plan *plan, const struct unit *unit)
{
    if (unit->starved)
        return false;
    if (!unit->rotates) {
        if (unit->bid->frozen && !unit->on && !unit->shared && unit->bid->contended)
            return false;
        if (!plan_unit_fits(plan, unit))
            return false;
    }
    for (size_t i = 0; !unit->rotates && i < unit->n_scenes; i++) {
        struct arena *arena = &plan->arenas[unit->scenes[i]];

        load_add(&arena->on, &unit->claim->load);
        arena->task_on |= unit_heeds_pins(unit);
    }
    return true;
}

void plan_choose(struct plan *plan, uint64_t slice)
{
    plan->slice = (double)slice;
    for (size_t s = 0; s < plan->stage.n_scenes; s++) {
        plan->arenas[s].on = (struct load){0};
        plan->arenas[s].task_on = false;
    }
    for (size_t u = 0; u < plan->n_units; u++)
        plan->units[u].rank = unit_rank(&plan->units[u], plan->slice);
    qsort(plan->order, plan->n_units, sizeof(struct unit *), compare_ranks);
    for (size_t u = 0; u < plan->n_units; u++)
        plan->order[u]->on = plan_try_unit(plan, plan->order[u]);
}

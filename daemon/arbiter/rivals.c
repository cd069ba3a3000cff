/* SPDX-License-Identifier: MIT */
/* Which of a plan's units compete, the share that each is due, and who switches them. */
#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/plan_private.h"
#include "daemon/arbiter/share.h"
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

static bool unit_has_scene(const struct unit *unit, size_t s)
{
    size_t low = 0, high = unit->n_scenes;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (unit->scenes[middle] < s)
            low = middle + 1;
        else
            high = middle;
    }
    return low < unit->n_scenes && unit->scenes[low] == s;
}

/* The units of one scene, numbered for a contest. */
struct field {
    struct wish *wishes;
    size_t n_wishes;
    size_t *units; /* by group */
    size_t n_groups;
    size_t *group_of; /* by unit; valid if `units` agrees */
    unsigned *cost;
    double *share;
};

static void field_clear(struct field *field)
{
    free(field->wishes);
    free(field->units);
    free(field->group_of);
    free(field->cost);
    free(field->share);
}

static void field_gather(struct field *field, const struct plan *plan, size_t s)
{
    const struct stage *stage = &plan->stage;
    const struct scene *scene = &stage->scenes[s];

    field->n_wishes = field->n_groups = 0;
    for (size_t b = 0, n = stage_cast(stage, scene); b < n; b++) {
        const struct bid *bid = stage->cast[b];

        for (size_t c = 0; bid_takes_turns(bid) && c < bid->n_claims; c++) {
            const size_t u = plan_zone_slots(plan, bid, scene->zone)[c];

            if (u == UNIT_ALWAYS || !unit_has_scene(&plan->units[u], s))
                continue;
            if (field->group_of[u] >= field->n_groups || field->units[field->group_of[u]] != u) {
                field->group_of[u] = field->n_groups;
                field->units[field->n_groups++] = u;
            }
            field->wishes[field->n_wishes++] = (struct wish){bid, field->group_of[u]};
        }
    }
}

static uint16_t field_filter(const struct field *field, const struct plan *plan, size_t group)
{
    return plan->units[field->units[group]].claim->load.filter;
}

/* The first group with the same filter stands for them all. */
static size_t field_first_alike(const struct field *field, const struct plan *plan, size_t group)
{
    size_t first = 0;

    while (field_filter(field, plan, first) != field_filter(field, plan, group))
        first++;
    return first;
}

/* The recorder is a contest of its own, for one place, between the filters. */
static int plan_share_recorder(struct plan *plan, const struct field *field)
{
    AUTO(free_memory) struct wish *wishes = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(wishes, field->n_wishes))
        return -ENOMEM;
    for (size_t g = 0; g < field->n_groups; g++)
        field->cost[g] = 1;
    for (const struct wish *wish = field->wishes; wish < field->wishes + field->n_wishes; wish++) {
        if (!field_filter(field, plan, wish->group))
            continue;
        wishes[n++] = (struct wish){wish->bid, field_first_alike(field, plan, wish->group)};
        plan->stage.market->bids[wish->bid->index]->contended = true;
    }
    if (contest_settle(
            &(struct contest){1, field->cost, field->share, field->n_groups, wishes, n}) < 0)
        return -ENOMEM;
    for (size_t g = 0; g < field->n_groups; g++) {
        struct unit *unit = &plan->units[field->units[g]];

        if (!field_filter(field, plan, g))
            continue;
        unit->share =
            fmin(unit->share, fmax(field->share[field_first_alike(field, plan, g)], 1e-4));
        plan->units[plan_root(plan, field->units[g])].rival =
            plan_root(plan, field->units[wishes->group]);
    }
    return 0;
}

static int plan_share_scene(struct plan *plan, struct field *field, size_t s)
{
    struct gauge *gauge = plan->stage.market->gauge;
    struct arena *arena = &plan->arenas[s];
    bool heeds_pins = false;
    unsigned pressure = 0;

    field_gather(field, plan, s);
    for (size_t w = 0; w < field->n_wishes; w++) {
        heeds_pins |=
            field->wishes[w].bid->on_task || field_filter(field, plan, field->wishes[w].group);
        pressure = MAX(pressure, field->wishes[w].bid->pressure);
    }
    struct load firm = arena_firm_load(arena, heeds_pins);
    unsigned room = load_spare(&firm, gauge);

    /* Pressure is a guess, so it never takes the room that the largest group needs. */
    for (size_t g = 0; pressure && g < field->n_groups; g++) {
        const unsigned cost = load_cost(&plan->units[field->units[g]].claim->load, gauge);

        pressure = MIN(pressure, room > cost ? room - cost : 0);
    }
    load_add_plain(&arena->firm, pressure);
    arena->held |= pressure > 0;
    room -= pressure;
    for (size_t w = 0; w < field->n_wishes; w++) {
        struct bid *bid = plan->stage.market->bids[field->wishes[w].bid->index];

        bid->room = MIN(bid->room, room);
    }

    struct load all = firm, full = firm;
    load_add_plain(&all, pressure);
    load_add_plain(&full, pressure + room);
    for (size_t g = 0; g < field->n_groups; g++)
        load_add(&all, &plan->units[field->units[g]].claim->load);
    if (all.filter == FILTER_CLASH && firm.filter != FILTER_CLASH &&
        plan_share_recorder(plan, field) < 0)
        return -ENOMEM;
    all.filter = full.filter = 0;
    if (load_fits(&all, gauge))
        return 0;

    /* Events on fixed counters cost nothing, but each fixed counter goes only once. */
    for (size_t g = 0; g < field->n_groups; g++) {
        const struct load *load = &plan->units[field->units[g]].claim->load;
        struct load special = *load;

        special.plain = special.filter = 0;
        if (load_fits_with(&full, &special, gauge)) {
            load_add(&full, &special);
            field->cost[g] = load->plain;
        } else {
            const unsigned cost = load_cost(load, gauge);

            field->cost[g] = MAX(cost, load_size(load));
        }
    }
    if (contest_settle(&(struct contest){room, field->cost, field->share, field->n_groups,
                                         field->wishes, field->n_wishes}) < 0)
        return -ENOMEM;
    for (size_t g = 0; g < field->n_groups; g++) {
        struct unit *unit = &plan->units[field->units[g]];

        unit->share = fmin(unit->share, fmax(field->share[g], 1e-4));
        plan->units[plan_root(plan, field->units[g])].rival = plan_root(plan, field->units[0]);
    }
    for (size_t w = 0; w < field->n_wishes; w++)
        plan->stage.market->bids[field->wishes[w].bid->index]->contended = true;
    return 0;
}

int plan_share(struct plan *plan, size_t n_claims)
{
    AUTO(field_clear) struct field field = {0};

    if (!ARRAY_NEW(field.wishes, n_claims) || !ARRAY_NEW(field.units, n_claims) ||
        !ARRAY_NEW(field.group_of, plan->n_units) || !ARRAY_NEW(field.cost, n_claims) ||
        !ARRAY_NEW(field.share, n_claims))
        return -ENOMEM;
    for (size_t s = 0; plan->n_units && s < plan->stage.n_scenes; s++)
        if (plan->arenas[s].matters && plan_share_scene(plan, &field, s) < 0)
            return -ENOMEM;
    for (size_t u = 0; u < plan->n_units; u++)
        plan->units[u].rival = plan_root(plan, u);
    return 0;
}

static bool plan_unit_may_rotate(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_scenes; i++) {
        const struct arena *arena = &plan->arenas[unit->scenes[i]];
        const struct load firm = arena_firm_load(arena, unit->bid->on_task);

        if (arena->held || !load_fits_with(&firm, &unit->claim->pack, plan->stage.market->gauge))
            return false;
    }
    /* The kernel would mix branch filters. Packs may leave a fifth of the room idle. */
    return !unit->shared && !unit->claim->load.filter && unit->guarantee <= 0.75 * unit->share;
}

/* Whether a unit's pack takes all the room, so that each of the kernel's turns is one pack's. */
static bool plan_pack_fills_room(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_scenes; i++) {
        struct load load = arena_firm_load(&plan->arenas[unit->scenes[i]], true);

        load_add(&load, &unit->claim->pack);
        if (load_spare(&load, plan->stage.market->gauge))
            return false;
    }
    return unit->bid->on_task;
}

/*
 * The kernel rotates finely and for free, but gives every group the same turn. That is fair to a
 * lease that is alone, and to leases on one task whose full packs are all due the same.
 */
void plan_find_rotation(struct plan *plan)
{
    const struct market *market = plan->stage.market;
    bool settled = false;

    for (size_t b = 0; b < market->n_bids; b++)
        market->bids[b]->rotates =
            market->bids[b]->contended && !market->by_open && !market->slices_all;
    for (size_t u = 0; u < plan->n_units; u++) {
        const struct unit *unit = &plan->units[u];

        plan->units[unit->rival].has_company |= plan->units[unit->rival].bid != unit->bid;
    }
    for (size_t u = 0; u < plan->n_units; u++) {
        const struct unit *unit = &plan->units[u], *root = &plan->units[unit->rival];

        if (!plan_unit_may_rotate(plan, unit) ||
            (root->has_company &&
             (fabs(unit->share - root->share) > 0.005 || !plan_pack_fills_room(plan, unit))))
            unit->bid->rotates = false;
    }
    /* Rivals rotate together or not at all. */
    while (!settled) {
        settled = true;
        for (size_t u = 0; u < plan->n_units; u++) {
            struct bid *bid = plan->units[u].bid, *rival = plan->units[plan->units[u].rival].bid;

            settled &= bid->rotates == rival->rotates;
            bid->rotates = rival->rotates = bid->rotates && rival->rotates;
        }
    }
}

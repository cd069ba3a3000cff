/* SPDX-License-Identifier: MIT */
/* Which of a plan's units compete, the share that each is due, and who switches them. */
#include <errno.h>
#include <math.h>
#include <string.h>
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
    double *limit;    /* by group: its least share of the resources that have been divided */

    /* Of the resource that is being divided. */
    unsigned *cost;
    size_t *payer; /* by group: the one that stands for all that use the resource together */
    struct wish *bidding;
    double *share;
};

static void field_clear(struct field *field)
{
    free(field->wishes);
    free(field->units);
    free(field->group_of);
    free(field->limit);
    free(field->cost);
    free(field->payer);
    free(field->bidding);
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
                field->limit[field->n_groups] = 1;
                field->units[field->n_groups++] = u;
            }
            field->wishes[field->n_wishes++] =
                (struct wish){.bid = bid, .group = field->group_of[u]};
        }
    }
}

static const struct load *field_load(const struct field *field, const struct plan *plan,
                                     size_t group)
{
    return &plan->units[field->units[group]].claim->load;
}

/*
 * Divides `room` units of one resource by `cost` and `payer`, and lowers each group's limit to its
 * share. Scarcer resources are divided first, so that a lease can use elsewhere the time that they
 * deny one of its groups.
 */
static int field_divide(struct field *field, int room)
{
    double demand = 0;
    size_t n = 0;

    for (size_t g = 0; g < field->n_groups; g++)
        field->share[g] = 0;
    for (size_t g = 0; g < field->n_groups; g++)
        field->share[field->payer[g]] = fmax(field->share[field->payer[g]], field->limit[g]);
    for (size_t g = 0; g < field->n_groups; g++)
        demand += field->share[g] * field->cost[g];
    if (demand <= room + 1e-6)
        return 0;
    for (const struct wish *wish = field->wishes; wish < field->wishes + field->n_wishes; wish++) {
        const size_t payer = field->payer[wish->group];

        if (field->cost[payer])
            field->bidding[n++] = (struct wish){wish->bid, payer, field->share[payer]};
    }
    if (contest_settle(&(struct contest){MAX(room, 0), field->cost, field->share, field->n_groups,
                                         field->bidding, n}) < 0)
        return -ENOMEM;
    for (size_t g = 0; g < field->n_groups; g++)
        if (field->cost[g])
            field->limit[g] = fmin(field->limit[g], field->share[field->payer[g]]);
    return 0;
}

/* The branch recorder has one place, which all the groups with one filter share. */
static int field_divide_recorder(struct field *field, const struct plan *plan)
{
    for (size_t g = 0; g < field->n_groups; g++) {
        const uint16_t filter = field_load(field, plan, g)->filter;

        field->cost[g] = filter != 0;
        for (field->payer[g] = 0; field_load(field, plan, field->payer[g])->filter != filter;)
            field->payer[g]++;
    }
    return field_divide(field, 1);
}

static bool loads_have_same_values(const struct load *a, const struct load *b)
{
    return a->n_values == b->n_values && memcmp(a->values, b->values, sizeof a->values) == 0 &&
           memcmp(a->value_sets, b->value_sets, sizeof a->value_sets) == 0;
}

static int field_divide_registers(struct field *field, const struct plan *plan, unsigned set,
                                  const struct load *firm)
{
    const struct counter_model *model = plan->stage.market->model;
    const int room = load_registers_left(firm, set, model);

    for (size_t g = 0; g < field->n_groups; g++) {
        const struct load *load = field_load(field, plan, g);
        struct load both = *firm;

        load_add(&both, load);
        field->cost[g] = (unsigned)MAX(room - load_registers_left(&both, set, model), 0);
        field->payer[g] = field->cost[g] ? 0 : g;
        while (!loads_have_same_values(field_load(field, plan, field->payer[g]), load))
            field->payer[g]++;
    }
    return room > 0 ? field_divide(field, room) : 0;
}

static int field_divide_counters(struct field *field, const struct plan *plan,
                                 const struct counter_set *set, const struct load *firm)
{
    const struct counter_model *model = plan->stage.market->model;
    const int room = load_counters_left(firm, set, model);

    for (size_t g = 0; g < field->n_groups; g++) {
        field->cost[g] =
            (unsigned)(set->size - load_counters_left(field_load(field, plan, g), set, model));
        field->payer[g] = g;
    }
    /* If a task's pin fills a small set, the kernel displaces these groups only while it runs. */
    return room > 0 || counter_set_confines(set, UNCONSTRAINED) ? field_divide(field, room) : 0;
}

/* Makes rivals of the field's groups: all of them, or those that record branches. */
static void plan_join_rivals(struct plan *plan, const struct field *field, bool all)
{
    size_t root = SIZE_MAX;

    for (const struct wish *wish = field->wishes; wish < field->wishes + field->n_wishes; wish++) {
        const size_t u = field->units[wish->group];

        if (!all && !field_load(field, plan, wish->group)->filter)
            continue;
        if (root == SIZE_MAX)
            root = plan_root(plan, u);
        plan->units[u].share = fmin(plan->units[u].share, fmax(field->limit[wish->group], 1e-4));
        plan->units[plan_root(plan, u)].rival = root;
        plan->stage.market->bids[wish->bid->index]->contended = true;
    }
}

/* What occupies counters before the field's groups do. Records it in their bids too. */
static struct load plan_firm_load(struct plan *plan, const struct field *field, struct arena *arena)
{
    const struct counter_model *model = plan->stage.market->model;
    bool heeds_pins = false;
    unsigned pressure = 0;

    for (const struct wish *wish = field->wishes; wish < field->wishes + field->n_wishes; wish++) {
        heeds_pins |= wish->bid->on_task || field_load(field, plan, wish->group)->filter;
        pressure = MAX(pressure, wish->bid->pressure);
    }
    struct load firm = arena_firm_load(arena, heeds_pins);

    /* Pressure is a guess, so it never takes the room that the largest group needs. */
    for (size_t g = 0; pressure && g < field->n_groups; g++) {
        struct load both = firm;

        load_add(&both, field_load(field, plan, g));
        pressure = MIN(pressure, load_spare(&both, model));
    }
    load_add_events(&arena->firm, UNCONSTRAINED, pressure);
    load_add_events(&firm, UNCONSTRAINED, pressure);
    arena->held |= pressure > 0;

    const unsigned room = load_spare(&firm, model);
    for (const struct wish *wish = field->wishes; wish < field->wishes + field->n_wishes; wish++) {
        struct bid *bid = plan->stage.market->bids[wish->bid->index];

        if (room < bid->room || (room == bid->room && load_size(&firm) >= load_size(&bid->firm))) {
            bid->room = room;
            bid->firm = firm;
        }
    }
    return firm;
}

static int plan_share_scene(struct plan *plan, struct field *field, size_t s)
{
    const struct counter_model *model = plan->stage.market->model;
    int error = 0;

    field_gather(field, plan, s);

    const struct load firm = plan_firm_load(plan, field, &plan->arenas[s]);
    struct load all = firm;
    for (size_t g = 0; g < field->n_groups; g++)
        load_add(&all, field_load(field, plan, g));
    const bool filters_clash = all.filter == FILTER_CLASH && firm.filter != FILTER_CLASH;
    all.filter = 0;
    const bool is_crowded = !load_fits(&all, model);

    if (filters_clash)
        error = field_divide_recorder(field, plan);
    for (unsigned r = 0; !error && is_crowded && r < model->n_register_sets; r++)
        error = field_divide_registers(field, plan, r, &firm);
    for (unsigned c = 0; !error && is_crowded && c < model->n_sets; c++)
        if (load_counters_left(&all, &model->sets[c], model) < 0)
            error = field_divide_counters(field, plan, &model->sets[c], &firm);
    /* A group that does not fit keeps the kernel from scheduling any that follow it. */
    if (is_crowded || filters_clash)
        plan_join_rivals(plan, field, is_crowded);
    return error;
}

int plan_share(struct plan *plan, size_t n_claims)
{
    AUTO(field_clear) struct field field = {0};

    if (!ARRAY_NEW(field.wishes, n_claims) || !ARRAY_NEW(field.units, n_claims) ||
        !ARRAY_NEW(field.group_of, plan->n_units) || !ARRAY_NEW(field.cost, n_claims) ||
        !ARRAY_NEW(field.limit, n_claims) || !ARRAY_NEW(field.payer, n_claims) ||
        !ARRAY_NEW(field.bidding, n_claims) || !ARRAY_NEW(field.share, n_claims))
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

        if (arena->held || !load_fits_with(&firm, &unit->claim->pack, plan->stage.market->model))
            return false;
    }
    /* The kernel would mix branch filters. Its rotation gives no more than an average. */
    return !unit->shared && !unit->claim->load.filter && unit->guarantee <= 0.75 * unit->share;
}

/* Whether a unit's pack takes all the room, so that each of the kernel's turns is one pack's. */
static bool plan_pack_fills_room(const struct plan *plan, const struct unit *unit)
{
    for (size_t i = 0; i < unit->n_scenes; i++) {
        struct load load = arena_firm_load(&plan->arenas[unit->scenes[i]], true);

        load_add(&load, &unit->claim->pack);
        if (load_spare(&load, plan->stage.market->model))
            return false;
    }
    return unit->bid->on_task;
}

/*
 * The kernel rotates finely and for free, but gives every group the same turn. That is fair to a
 * lease that is alone, and to leases on one task whose full packs are all due the same. Beside a
 * task's pin the broker slices, since time lost to the pin could not be told from the kernel's
 * turns.
 */
void plan_find_rotation(struct plan *plan)
{
    const struct market *market = plan->stage.market;
    bool settled = false;

    for (size_t b = 0; b < market->n_bids; b++)
        market->bids[b]->rotates = market->bids[b]->contended && !market->by_open &&
                                   !market->slices_all && !market->bids[b]->meets_pins;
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

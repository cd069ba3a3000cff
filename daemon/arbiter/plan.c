/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/plan_private.h"
#include "daemon/base/array.h"

struct load arena_firm_load(const struct arena *arena, bool for_task)
{
    struct load load = arena->firm;

    if (for_task || arena->heeds_pins)
        load_add(&load, &arena->task_pins);
    return load;
}

static bool bid_has_filter(const struct bid *bid)
{
    for (size_t c = 0; c < bid->n_claims; c++)
        if (bid->claims[c].load.filter)
            return true;
    return false;
}

static void plan_make_arena(struct plan *plan, size_t s)
{
    const struct stage *stage = &plan->stage;
    const struct scene *scene = &stage->scenes[s];
    struct arena *arena = &plan->arenas[s];

    arena->firm = stage->zoning.zones[scene->zone].fixed;
    stage_add_nested(stage, scene, BID_HOLD, &arena->firm);
    stage_add_nested(stage, scene, BID_PINNED, &arena->task_pins);
    arena->heeds_pins = stage->market->by_open;

    const bool has_pins = load_size(&arena->task_pins);
    for (size_t b = 0, n = stage_cast(stage, scene); b < n; b++) {
        const struct bid *bid = stage->cast[b];

        if (bid->standing != BID_GRANTED || bid->mode == BID_PINNED)
            continue;
        arena->heeds_pins |= has_pins && bid_takes_turns(bid) && bid->min_share;
        arena->matters |=
            !bid_is_cpu_wide(bid) || (has_pins && bid_takes_turns(bid) && bid_has_filter(bid));
        arena->held |= bid->mode == BID_HOLD;
    }
    arena->matters |= scene_is_bare(scene) || arena->heeds_pins;
}

static void plan_find_pins(const struct plan *plan)
{
    const struct stage *stage = &plan->stage;
    struct cpuset pinned = {0};

    for (size_t s = 0; s < stage->n_scenes; s++) {
        if (!load_size(&plan->arenas[s].task_pins))
            continue;
        cpuset_unite(&pinned, &stage->zoning.zones[stage->scenes[s].zone].cpus);
        scene_each(bid, &stage->scenes[s])
            stage->market->bids[bid->index]->meets_pins = true;
    }
    for (size_t b = 0; b < stage->market->n_bids; b++) {
        struct bid *bid = stage->market->bids[b];

        bid->meets_pins |= !bid->on_task && cpuset_overlaps(&bid->cpus, &pinned);
    }
}

/*
 * A task's events need not make way where they could never run anyway, because pins fill the PMU:
 * the kernel leaves them off there, and they go on counting elsewhere. A hold has no such defence,
 * and nor has the branch recorder.
 */
static int plan_try_scene(struct plan *plan, struct unit *unit, size_t s)
{
    const struct stage *stage = &plan->stage;

    if (unit->last_scene == s + 1)
        return 0;
    unit->last_scene = s + 1;

    const struct load firm = arena_firm_load(&plan->arenas[s], unit_heeds_pins(unit));
    if (!load_fits_with(&firm, &unit->claim->load, stage->market->model)) {
        struct load holds = {0};

        stage_add_nested(stage, &stage->scenes[s], BID_HOLD, &holds);
        unit->starved |= !unit->bid->on_task || stage->market->by_open || load_size(&holds) ||
                         unit->claim->load.filter;
        return 0;
    }
    if (!ARRAY_GROW(unit->scenes, unit->n_scenes))
        return -ENOMEM;
    unit->scenes[unit->n_scenes++] = s;
    return 0;
}

static int plan_find_scenes(struct plan *plan)
{
    const struct stage *stage = &plan->stage;

    for (size_t s = 0; plan->n_units && s < stage->n_scenes; s++) {
        const size_t n = plan->arenas[s].matters ? stage_cast(stage, &stage->scenes[s]) : 0;

        for (size_t b = 0; b < n; b++) {
            const struct bid *bid = stage->cast[b];

            for (size_t c = 0; bid_takes_turns(bid) && c < bid->n_claims; c++) {
                const size_t u = plan_zone_slots(plan, bid, stage->scenes[s].zone)[c];

                if (u != UNIT_ALWAYS && plan_try_scene(plan, &plan->units[u], s) < 0)
                    return -ENOMEM;
            }
        }
    }
    for (size_t u = 0; u < plan->n_units; u++) {
        struct unit *unit = &plan->units[u];

        unit->starved |= unit->n_scenes == 0;
        if (unit->starved)
            unit->n_scenes = 0;
    }
    return 0;
}

/* An equal claim's unit if there is one from `first` on, else a new one. */
static size_t plan_find_unit(struct plan *plan, struct bid *bid, struct claim *claim, size_t first)
{
    size_t u = claim->key ? first : plan->n_units;

    while (u < plan->n_units && plan->units[u].key != claim->key)
        u++;
    if (u < plan->n_units) {
        plan->units[u].shared |= plan->units[u].bid != bid;
        plan->units[u].guarantee = fmax(plan->units[u].guarantee, bid->min_share / 100.0);
        return u;
    }
    plan->units[plan->n_units++] = (struct unit){
        .bid = bid,
        .claim = claim,
        .key = claim->key,
        .rival = u,
        .share = 1,
        .guarantee = bid->min_share / 100.0,
        .credit = claim->credit,
        .owed = claim->owed,
        .on = claim->was_on,
    };
    return u;
}

static void plan_assign_units(struct plan *plan)
{
    const struct market *market = plan->stage.market;
    const struct zoning *zoning = &plan->stage.zoning;

    for (size_t z = 0; z < zoning->n_zones; z++) {
        const struct zone *zone = &zoning->zones[z];

        for (size_t b = 0, first = plan->n_units; b < zone->n_bids; b++) {
            struct bid *bid = market->bids[zone->bids[b]->index];

            for (size_t c = 0; !bid->on_task && bid_takes_turns(bid) && c < bid->n_claims; c++)
                plan_zone_slots(plan, bid, z)[c] =
                    zone_has_key(zone, bid->claims[c].key)
                        ? UNIT_ALWAYS
                        : plan_find_unit(plan, bid, &bid->claims[c], first);
        }
    }
    for (size_t b = 0; b < market->n_bids; b++) {
        struct bid *bid = market->bids[b];

        for (size_t c = 0; bid->on_task && bid_takes_turns(bid) && c < bid->n_claims; c++)
            plan_slots(plan, bid, 0)[c] = plan_find_unit(plan, bid, &bid->claims[c], 0);
    }
}

static void bid_deny(struct bid *bid, const struct zone *zone)
{
    cpuset_unite(&bid->denied, &zone->cpus);
    bid->is_denied = true;
}

static void plan_report(const struct plan *plan, struct bid *bid)
{
    const struct zoning *zoning = &plan->stage.zoning;

    for (size_t c = 0; c < bid->n_claims; c++)
        bid->claims[c].share = bid->standing == BID_GRANTED;
    for (size_t seat = zoning_first_seat(zoning, bid);
         bid->standing == BID_GRANTED && seat < zoning_end_seat(zoning, bid); seat++) {
        const struct zone *zone = &zoning->zones[zoning->seat_zones[seat]];

        if (bid->mode != BID_FLEXIBLE && !plan->stage.placed[seat])
            bid_deny(bid, zone);
        for (size_t c = 0; bid->mode == BID_FLEXIBLE && c < bid->n_claims; c++) {
            const size_t u = plan_slots(plan, bid, seat)[c];

            if (u == UNIT_ALWAYS)
                continue;
            const struct unit *unit = &plan->units[u];
            bid->claims[c].share = fmin(bid->claims[c].share, unit->starved ? 0 : unit->share);
            bid->rotates &= !unit->shared;
            if (unit->starved)
                bid_deny(bid, zone);
        }
    }
}

static int plan_make(struct plan *plan, const struct market *market)
{
    struct stage *stage = &plan->stage;
    size_t n_claims = 0, n_slots = 0;

    if (stage_build(stage, market) < 0 || stage_place_granted(stage, NULL) < 0 ||
        !ARRAY_NEW(plan->first_slot, market->n_bids) || !ARRAY_NEW(plan->arenas, stage->n_scenes))
        return -ENOMEM;
    for (size_t b = 0; b < market->n_bids; b++) {
        struct bid *bid = market->bids[b];
        const size_t n_seats =
            zoning_end_seat(&stage->zoning, bid) - zoning_first_seat(&stage->zoning, bid);

        plan->first_slot[b] = n_slots;
        if (bid_takes_turns(bid)) {
            n_claims += bid->n_claims;
            n_slots += bid->n_claims * (bid->on_task ? 1 : n_seats);
        }
        if (bid->is_denied)
            bid->denied = (struct cpuset){0};
        bid->is_denied = bid->contended = bid->meets_pins = false;
        bid->room = market->model->counters;
        bid->firm = (struct load){0};
    }
    if (!ARRAY_NEW(plan->unit_of, n_slots) || !ARRAY_NEW(plan->units, n_slots))
        return -ENOMEM;
    for (size_t s = 0; s < stage->n_scenes; s++)
        plan_make_arena(plan, s);
    plan_find_pins(plan);
    plan_assign_units(plan);
    if (plan_find_scenes(plan) < 0 || !ARRAY_NEW(plan->order, plan->n_units) ||
        !ARRAY_NEW(plan->top_credit, plan->n_units) || plan_share(plan, n_claims) < 0)
        return -ENOMEM;
    plan_find_rotation(plan);
    for (size_t b = 0; b < market->n_bids; b++)
        plan_report(plan, market->bids[b]);
    for (size_t u = 0; u < plan->n_units; u++) {
        plan->units[u].rotates = plan->units[u].bid->rotates;
        plan->order[u] = &plan->units[u];
    }
    return 0;
}

int plan_new(struct plan **plan, const struct market *market, uint64_t slice)
{
    struct plan *made = calloc(1, sizeof *made);

    if (!made || plan_make(made, market) < 0) {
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

        unit->claim->credit = unit->credit;
        unit->claim->owed = unit->owed;
        unit->claim->was_on = unit->on;
        free(unit->scenes);
    }
    stage_clear(&plan->stage);
    free(plan->arenas);
    free(plan->units);
    free(plan->order);
    free(plan->first_slot);
    free(plan->unit_of);
    free(plan->top_credit);
    free(plan);
}

bool plan_runs(const struct plan *plan, const struct bid *bid, size_t claim, int cpu)
{
    const struct zoning *zoning = &plan->stage.zoning;
    const size_t seat = bid->on_task ? zoning_first_seat(zoning, bid)
                                     : zoning_find_seat(zoning, bid, zoning->zone_of[cpu]);

    if (seat >= zoning_end_seat(zoning, bid))
        return false;
    if (!bid_takes_turns(bid))
        return plan->stage.placed[seat];
    const size_t u = plan_slots(plan, bid, seat)[claim];
    return u == UNIT_ALWAYS || plan->units[u].on;
}

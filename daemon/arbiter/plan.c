/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <math.h>
#include <sys/param.h>

#include "daemon/arbiter/plan_private.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

struct load arena_firm_load(const struct arena *arena, bool for_task)
{
    struct load load = arena->firm;

    if (for_task || arena->heeds_pins)
        load_add(&load, &arena->task_pins);
    return load;
}

static bool stage_scene_has_flexible_filter(const struct stage *stage, const struct scene *scene)
{
    for (size_t b = 0; b < stage->market->n_bids; b++) {
        const struct bid *bid = stage->market->bids[b];

        for (size_t c = 0; bid_takes_turns(bid) && c < bid->n_claims; c++)
            if (bid->claims[c].load.filter && stage_scene_has_bid(stage, scene, bid))
                return true;
    }
    return false;
}

static void plan_make_arena(struct plan *plan, size_t s)
{
    const struct stage *stage = &plan->stage;
    const struct scene *scene = &stage->scenes[s];
    const struct zone *zone = &stage->zones[scene->zone];
    struct arena *arena = &plan->arenas[s];

    arena->firm = zone->fixed;
    stage_add_nested(stage, scene, BID_HOLD, &arena->firm);
    stage_add_nested(stage, scene, BID_PINNED, &arena->task_pins);
    arena->heeds_pins = stage->market->by_open;
    for (size_t b = 0;
         stage->has_guarantees && load_size(&arena->task_pins) && b < stage->market->n_bids; b++) {
        const struct bid *bid = stage->market->bids[b];

        arena->heeds_pins |=
            bid_takes_turns(bid) && bid->min_share && stage_scene_has_bid(stage, scene, bid);
    }
    arena->matters = scene_is_bare(scene) || arena->heeds_pins ||
                     (stage->has_flexible_filters && load_size(&arena->task_pins) &&
                      stage_scene_has_flexible_filter(stage, scene));
    arena->held = !scene_is_bare(scene) && plan->arenas[zone->first_scene].held;
    for (size_t b = 0; scene_is_bare(scene) && b < stage->market->n_bids; b++) {
        const struct bid *bid = stage->market->bids[b];

        if (bid->mode == BID_HOLD && bid_is_cpu_wide(bid) &&
            stage_is_placed(stage, bid, scene->zone))
            arena->held = true;
    }
    scene_each(bid, scene) {
        if (bid->standing != BID_GRANTED || bid->mode == BID_PINNED || !zone_has_bid(zone, bid))
            continue;
        arena->matters = true;
        arena->held |= bid->mode == BID_HOLD;
    }
}

static void plan_find_pins(const struct plan *plan)
{
    const struct stage *stage = &plan->stage;
    struct cpuset pinned = {0};

    for (size_t s = 0; s < stage->n_scenes; s++) {
        if (!load_size(&plan->arenas[s].task_pins))
            continue;
        cpuset_unite(&pinned, &stage->zones[stage->scenes[s].zone].cpus);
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
static int plan_find_scenes(struct plan *plan, struct unit *unit)
{
    const struct stage *stage = &plan->stage;
    const struct bid *bid = unit->bid;
    const struct zone *zone = &stage->zones[unit->zone];
    const size_t first = bid->on_task ? 0 : zone->first_scene;
    const size_t end = bid->on_task ? stage->n_scenes : first + zone->n_scenes;

    for (size_t s = first; s < end; s++) {
        const struct arena *arena = &plan->arenas[s];

        if (!arena->matters || !stage_scene_has_bid(stage, &stage->scenes[s], bid))
            continue;
        const struct load firm = arena_firm_load(arena, unit_heeds_pins(unit));
        if (!load_fits_with(&firm, &unit->claim->load, stage->market->gauge)) {
            struct load holds = {0};

            stage_add_nested(stage, &stage->scenes[s], BID_HOLD, &holds);
            if (!bid->on_task || stage->market->by_open || load_size(&holds) ||
                unit->claim->load.filter)
                unit->starved = true;
            continue;
        }
        if (!ARRAY_GROW(unit->scenes, unit->n_scenes))
            return -ENOMEM;
        unit->scenes[unit->n_scenes++] = s;
    }
    if (unit->starved || unit->n_scenes == 0) {
        unit->starved = true;
        unit->n_scenes = 0;
    }
    return 0;
}

static int plan_assign_unit(struct plan *plan, struct bid *bid, size_t c, size_t z, size_t first)
{
    struct claim *claim = &bid->claims[c];
    size_t u = claim->key ? first : plan->n_units;

    while (u < plan->n_units && plan->units[u].claim->key != claim->key)
        u++;
    *plan_slot(plan, bid, c, z) = u;
    if (u < plan->n_units) {
        plan->units[u].shared |= plan->units[u].bid != bid;
        plan->units[u].guarantee = fmax(plan->units[u].guarantee, bid->min_share / 100.0);
        return 0;
    }
    if (!ARRAY_GROW(plan->units, plan->n_units))
        return -ENOMEM;
    plan->units[plan->n_units++] = (struct unit){
        .bid = bid,
        .claim = claim,
        .zone = z,
        .rival = u,
        .share = 1,
        .guarantee = bid->min_share / 100.0,
        .credit = claim->credit,
        .owed = claim->owed,
        .on = claim->was_on,
    };
    return plan_find_scenes(plan, &plan->units[u]);
}

static int plan_assign_zone(struct plan *plan, size_t z)
{
    const struct stage *stage = &plan->stage;
    const struct zone *zone = &stage->zones[z];
    const size_t first = plan->n_units;

    for (size_t b = 0; b < stage->market->n_bids; b++) {
        struct bid *bid = stage->market->bids[b];

        for (size_t c = 0; c < bid->n_claims; c++) {
            size_t *slot = plan_slot(plan, bid, c, z);

            if (bid->on_task && z > 0)
                *slot = *plan_slot(plan, bid, c, 0);
            else if (!bid_takes_turns(bid))
                *slot = stage_is_placed(stage, bid, z) ? UNIT_ALWAYS : UNIT_NEVER;
            else if (!bid->on_task && !zone_has_bid(zone, bid))
                *slot = UNIT_NEVER;
            else if (zone_has_key(zone, bid->claims[c].key))
                *slot = UNIT_ALWAYS;
            else if (plan_assign_unit(plan, bid, c, z, first) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static void plan_report(const struct plan *plan, struct bid *bid)
{
    for (size_t c = 0; c < bid->n_claims; c++)
        bid->claims[c].share = bid->standing == BID_GRANTED;
    for (size_t z = 0; bid->standing == BID_GRANTED && z < plan->stage.n_zones; z++) {
        const struct zone *zone = &plan->stage.zones[z];

        if (!zone_has_bid(zone, bid))
            continue;
        if (bid->mode != BID_FLEXIBLE && !stage_is_placed(&plan->stage, bid, z))
            cpuset_unite(&bid->preempted, &zone->cpus);
        for (size_t c = 0; bid->mode == BID_FLEXIBLE && c < bid->n_claims; c++) {
            const size_t u = *plan_slot(plan, bid, c, z);

            if (u >= plan->n_units)
                continue;
            const struct unit *unit = &plan->units[u];
            bid->claims[c].share = fmin(bid->claims[c].share, unit->starved ? 0 : unit->share);
            bid->rotates &= !unit->shared;
            if (unit->starved)
                cpuset_unite(&bid->starved, &zone->cpus);
        }
    }
}

static int plan_make(struct plan *plan, const struct market *market)
{
    struct stage *stage = &plan->stage;
    size_t n_claims = 0;

    if (stage_build(stage, market) < 0 || stage_place_granted(stage, NULL) < 0 ||
        !ARRAY_NEW(plan->first_claim, market->n_bids) || !ARRAY_NEW(plan->arenas, stage->n_scenes))
        return -ENOMEM;
    for (size_t b = 0; b < market->n_bids; b++) {
        struct bid *bid = market->bids[b];

        plan->first_claim[b] = n_claims;
        n_claims += bid->n_claims;
        bid->preempted = bid->starved = (struct cpuset){0};
        bid->contended = bid->meets_pins = false;
        bid->room = market->gauge->counters;
    }
    if (!ARRAY_NEW(plan->unit_of, n_claims * stage->n_zones))
        return -ENOMEM;
    for (size_t s = 0; s < stage->n_scenes; s++)
        plan_make_arena(plan, s);
    plan_find_pins(plan);
    for (size_t z = 0; z < stage->n_zones; z++) {
        cpuset_each(cpu, &stage->zones[z].cpus)
            plan->zone_of[cpu] = (uint16_t)z;
        if (plan_assign_zone(plan, z) < 0)
            return -ENOMEM;
    }
    if (!ARRAY_NEW(plan->order, plan->n_units) || !ARRAY_NEW(plan->top_credit, plan->n_units) ||
        plan_share(plan, n_claims) < 0)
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
    free(plan->first_claim);
    free(plan->unit_of);
    free(plan->top_credit);
    free(plan);
}

bool plan_runs(const struct plan *plan, const struct bid *bid, size_t claim, int cpu)
{
    const size_t zone = plan->zone_of[bid->on_task ? cpuset_next(&bid->cpus, -1) : cpu];

    if (bid->mode != BID_FLEXIBLE)
        return stage_is_placed(&plan->stage, bid, zone);
    const size_t u = *plan_slot(plan, bid, claim, zone);
    return u < plan->n_units ? plan->units[u].on : u == UNIT_ALWAYS;
}

/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/stage.h"

#include <errno.h>

#include "daemon/arbiter/guarantee.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

bool bid_is_firm(const struct bid *bid)
{
    return bid->mode != BID_FLEXIBLE || bid->min_share > 0;
}

bool bid_precedes(const struct bid *a, const struct bid *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->lease < b->lease;
}

static int stage_add_scene(struct stage *stage, struct scene scene)
{
    if (!ARRAY_GROW(stage->scenes, stage->n_scenes))
        return -ENOMEM;
    stage->scenes[stage->n_scenes++] = scene;
    stage->zoning.zones[scene.zone].n_scenes++;
    return 0;
}

/* Any task can be in any cgroup, so each of the one meets each of the other. */
static int stage_add_scenes(struct stage *stage, size_t z)
{
    struct zone *zone = &stage->zoning.zones[z];
    int error;

    zone->first_scene = stage->n_scenes;
    error = stage_add_scene(stage, (struct scene){.zone = z});
    for (size_t b = zone->n_wide; !error && b < zone->n_bids; b++)
        if (zone->bids[b]->on_task)
            error = stage_add_scene(stage, (struct scene){z, {[CHAIN_TASKS] = zone->bids[b]}});

    const size_t end = stage->n_scenes;
    for (size_t b = zone->n_wide; b < zone->n_bids; b++) {
        for (size_t s = zone->first_scene; !error && zone->bids[b]->in_cgroup && s < end; s++) {
            struct scene scene = stage->scenes[s];

            scene.tips[CHAIN_CGROUPS] = zone->bids[b];
            error = stage_add_scene(stage, scene);
        }
    }
    return error;
}

static size_t zone_most_keys(const struct zone *zone)
{
    size_t n = 0;

    for (size_t b = 0; b < zone->n_wide; b++)
        n += zone->bids[b]->mode == BID_PINNED ? zone->bids[b]->n_claims : 0;
    return n;
}

int stage_build(struct stage *stage, const struct market *market)
{
    struct zoning *zoning = &stage->zoning;
    size_t n_keys = 0, n_guarantees = 0;

    *stage = (struct stage){.market = market};
    int error = zoning_build(zoning, market);
    for (size_t b = 0; b < market->n_bids; b++) {
        const struct bid *bid = market->bids[b];

        if (bid->mode == BID_FLEXIBLE && bid->min_share)
            n_guarantees += bid->n_claims;
        for (size_t c = 0; bid->mode == BID_FLEXIBLE && c < bid->n_claims; c++)
            stage->has_flexible_filters |= bid->claims[c].load.filter != 0;
    }
    for (size_t z = 0; !error && z < zoning->n_zones; z++) {
        error = stage_add_scenes(stage, z);
        n_keys += zone_most_keys(&zoning->zones[z]);
    }
    if (error || !ARRAY_NEW(stage->placed, zoning->first_seat[market->n_bids]) ||
        !ARRAY_NEW(stage->keys, n_keys) || !ARRAY_NEW(stage->guarantees, n_guarantees) ||
        !ARRAY_NEW(stage->cast, market->n_bids)) {
        stage_clear(stage);
        return -ENOMEM;
    }
    for (size_t z = 0, used = 0; z < zoning->n_zones; z++) {
        zoning->zones[z].keys = stage->keys + used;
        used += zone_most_keys(&zoning->zones[z]);
    }
    stage->has_guarantees = n_guarantees > 0;
    return 0;
}

void stage_clear(struct stage *stage)
{
    zoning_clear(&stage->zoning);
    free(stage->scenes);
    free(stage->placed);
    free(stage->keys);
    free(stage->guarantees);
    free(stage->cast);
    *stage = (struct stage){0};
}

size_t stage_cast(const struct stage *stage, const struct scene *scene)
{
    const struct zone *zone = &stage->zoning.zones[scene->zone];
    size_t n = 0;

    for (; n < zone->n_wide; n++)
        stage->cast[n] = zone->bids[n];
    scene_each(bid, scene)
        if (zone_has_bid(zone, bid))
            stage->cast[n++] = bid;
    return n;
}

bool stage_scene_has_bid(const struct stage *stage, const struct scene *scene,
                         const struct bid *bid)
{
    if (!zone_has_bid(&stage->zoning.zones[scene->zone], bid))
        return false;
    return bid_is_cpu_wide(bid) ||
           bid_descends_from(scene->tips[bid->on_task ? CHAIN_TASKS : CHAIN_CGROUPS], bid);
}

bool stage_is_placed(const struct stage *stage, const struct bid *bid, size_t zone)
{
    const size_t seat = zoning_find_seat(&stage->zoning, bid, zone);

    return seat != SEAT_NONE && stage->placed[seat];
}

static bool bid_has_key_before(const struct bid *bid, size_t end, uint64_t key)
{
    for (size_t c = 0; key && c < end; c++)
        if (bid->claims[c].key == key)
            return true;
    return false;
}

void stage_add_nested(const struct stage *stage, const struct scene *scene, enum bid_mode mode,
                      struct load *load)
{
    scene_each(bid, scene)
        if (bid->mode == mode && stage_is_placed(stage, bid, scene->zone))
            for (size_t c = 0; c < bid->n_claims; c++)
                load_add(load, &bid->claims[c].load);
}

struct load stage_firm_load(const struct stage *stage, const struct scene *scene,
                            const struct bid *extra)
{
    const struct zone *zone = &stage->zoning.zones[scene->zone];
    struct load load = zone->fixed;

    stage_add_nested(stage, scene, BID_PINNED, &load);
    stage_add_nested(stage, scene, BID_HOLD, &load);
    for (size_t c = 0; extra && extra->mode != BID_FLEXIBLE && c < extra->n_claims; c++) {
        const uint64_t key = extra->claims[c].key;

        if (!zone_has_key(zone, key) && !bid_has_key_before(extra, c, key))
            load_add(&load, &extra->claims[c].load);
    }
    return load;
}

/* The minimum shares due in a scene, less those that ride on a pin. */
static size_t stage_gather_guarantees(const struct stage *stage, const struct scene *scene,
                                      const struct bid *extra)
{
    const size_t n_extra_pins = extra->mode == BID_PINNED ? extra->n_claims : 0;
    size_t n = 0;

    for (size_t b = 0, n_cast = stage_cast(stage, scene); b < n_cast; b++) {
        const struct bid *bid = stage->cast[b];

        if (bid->mode != BID_FLEXIBLE || !bid->min_share ||
            (bid != extra && !stage_is_placed(stage, bid, scene->zone)))
            continue;
        for (size_t c = 0; c < bid->n_claims; c++) {
            const struct claim *claim = &bid->claims[c];

            if (!zone_has_key(&stage->zoning.zones[scene->zone], claim->key) &&
                !bid_has_key_before(extra, n_extra_pins, claim->key))
                n = guarantees_add(stage->guarantees, n, claim, bid->min_share);
        }
    }
    return n;
}

bool stage_scene_admits(const struct stage *stage, const struct scene *scene, const struct bid *bid)
{
    const struct market *market = stage->market;
    const struct load firm = stage_firm_load(stage, scene, bid);
    struct load with_floor = firm;

    if (bid->mode != BID_FLEXIBLE)
        load_add_events(&with_floor, UNCONSTRAINED, market->floor);
    if (!load_fits(&with_floor, market->model))
        return false;
    return !stage->has_guarantees ||
           guarantees_fit(stage->guarantees, stage_gather_guarantees(stage, scene, bid), &firm,
                          market->model);
}

static bool stage_zone_admits(const struct stage *stage, size_t z, const struct bid *bid)
{
    const struct zone *zone = &stage->zoning.zones[z];

    for (size_t s = zone->first_scene; s < zone->first_scene + zone->n_scenes; s++)
        if (stage_scene_has_bid(stage, &stage->scenes[s], bid) &&
            !stage_scene_admits(stage, &stage->scenes[s], bid))
            return false;
    return true;
}

static void stage_place_in(struct stage *stage, const struct bid *bid, size_t seat)
{
    struct zone *zone = &stage->zoning.zones[stage->zoning.seat_zones[seat]];

    stage->placed[seat] = true;
    for (size_t c = 0; bid_is_cpu_wide(bid) && bid->mode != BID_FLEXIBLE && c < bid->n_claims;
         c++) {
        const struct claim *claim = &bid->claims[c];

        if (zone_has_key(zone, claim->key))
            continue;
        if (claim->key)
            zone->keys[zone->n_keys++] = claim->key;
        load_add(&zone->fixed, &claim->load);
    }
}

void stage_unplace(struct stage *stage)
{
    const struct zoning *zoning = &stage->zoning;

    for (size_t seat = 0; seat < zoning->first_seat[stage->market->n_bids]; seat++)
        stage->placed[seat] = false;
    for (size_t z = 0; z < zoning->n_zones; z++) {
        zoning->zones[z].fixed = (struct load){0};
        zoning->zones[z].n_keys = 0;
    }
}

void stage_place(struct stage *stage, const struct bid *bid)
{
    const struct zoning *zoning = &stage->zoning;

    for (size_t seat = zoning_first_seat(zoning, bid); seat < zoning_end_seat(zoning, bid); seat++)
        stage_place_in(stage, bid, seat);
}

static void stage_place_if_room(struct stage *stage, const struct bid *bid)
{
    const struct zoning *zoning = &stage->zoning;

    for (size_t seat = zoning_first_seat(zoning, bid); seat < zoning_end_seat(zoning, bid);
         seat++) {
        const bool admitted = stage_zone_admits(stage, zoning->seat_zones[seat], bid);

        if (bid->on_task && !admitted)
            return;
        if (!bid->on_task && admitted)
            stage_place_in(stage, bid, seat);
    }
    if (bid->on_task)
        stage_place(stage, bid);
}

static int compare_precedence(const void *a, const void *b)
{
    return bid_precedes(*(struct bid *const *)a, *(struct bid *const *)b) ? -1 : 1;
}

static bool bid_preempts(const struct bid *newcomer, const struct bid *bid)
{
    return newcomer->priority > bid->priority ||
           (newcomer->priority == bid->priority && !newcomer->preemptible);
}

int stage_place_granted(struct stage *stage, const struct bid *newcomer)
{
    const struct market *market = stage->market;
    AUTO(free_memory) const struct bid **yielding = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(yielding, market->n_bids))
        return -ENOMEM;
    for (size_t b = 0; b < market->n_bids; b++) {
        const struct bid *bid = market->bids[b];

        if (bid->standing != BID_GRANTED || !bid_is_firm(bid))
            continue;
        if (!bid->preemptible)
            stage_place(stage, bid);
        else if (!newcomer || !bid_preempts(newcomer, bid))
            yielding[n++] = bid;
    }
    qsort(yielding, n, sizeof(struct bid *), compare_precedence);
    for (size_t i = 0; i < n; i++)
        stage_place_if_room(stage, yielding[i]);
    return 0;
}

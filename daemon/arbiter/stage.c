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

bool zone_has_bid(const struct zone *zone, const struct bid *bid)
{
    return cpuset_has(&bid->cpus, zone->first_cpu);
}

bool zone_has_key(const struct zone *zone, uint64_t key)
{
    for (size_t i = 0; key && i < zone->n_keys; i++)
        if (zone->keys[i] == key)
            return true;
    return false;
}

static int stage_add_zone(struct stage *stage, const struct cpuset *cpus)
{
    if (!ARRAY_GROW(stage->zones, stage->n_zones))
        return -ENOMEM;
    stage->zones[stage->n_zones++] = (struct zone){.cpus = *cpus};
    return 0;
}

static int stage_split_zones(struct stage *stage, const struct cpuset *cpus)
{
    for (size_t z = 0, n = stage->n_zones; z < n; z++) {
        struct cpuset outside = stage->zones[z].cpus;

        if (!cpuset_overlaps(&outside, cpus))
            continue;
        cpuset_subtract(&outside, cpus);
        if (cpuset_is_empty(&outside))
            continue;
        cpuset_intersect(&stage->zones[z].cpus, cpus);
        if (stage_add_zone(stage, &outside) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int stage_add_scene(struct stage *stage, struct scene scene)
{
    if (!ARRAY_GROW(stage->scenes, stage->n_scenes))
        return -ENOMEM;
    stage->scenes[stage->n_scenes++] = scene;
    stage->zones[scene.zone].n_scenes++;
    return 0;
}

/* Any task can be in any cgroup, so each of the one meets each of the other. */
static int stage_add_scenes(struct stage *stage, size_t z)
{
    const struct market *market = stage->market;
    struct zone *zone = &stage->zones[z];
    int error;

    zone->first_cpu = cpuset_next(&zone->cpus, -1);
    zone->first_scene = stage->n_scenes;
    error = stage_add_scene(stage, (struct scene){.zone = z});
    for (size_t b = 0; !error && b < market->n_bids; b++)
        if (market->bids[b]->on_task && zone_has_bid(zone, market->bids[b]))
            error = stage_add_scene(stage, (struct scene){z, {[CHAIN_TASKS] = market->bids[b]}});

    const size_t end = stage->n_scenes;
    for (size_t b = 0; b < market->n_bids; b++) {
        if (!market->bids[b]->in_cgroup || !zone_has_bid(zone, market->bids[b]))
            continue;
        for (size_t s = zone->first_scene; !error && s < end; s++) {
            struct scene scene = stage->scenes[s];

            scene.tips[CHAIN_CGROUPS] = market->bids[b];
            error = stage_add_scene(stage, scene);
        }
    }
    return error;
}

int stage_build(struct stage *stage, const struct market *market)
{
    size_t n_keys = 0, n_guarantees = 0;
    int error;

    *stage = (struct stage){.market = market};
    error = stage_add_zone(stage, &market->cpus);
    for (size_t b = 0; !error && b < market->n_bids; b++) {
        struct bid *bid = market->bids[b];

        bid->index = b;
        if (bid->mode == BID_PINNED && bid_is_cpu_wide(bid))
            n_keys += bid->n_claims;
        if (bid->mode == BID_FLEXIBLE && bid->min_share)
            n_guarantees += bid->n_claims;
        for (size_t c = 0; bid->mode == BID_FLEXIBLE && c < bid->n_claims; c++)
            stage->has_flexible_filters |= bid->claims[c].load.filter != 0;
        if (b == 0 || !cpuset_equal(&bid->cpus, &market->bids[b - 1]->cpus))
            error = stage_split_zones(stage, &bid->cpus);
    }
    for (size_t z = 0; !error && z < stage->n_zones; z++)
        error = stage_add_scenes(stage, z);
    if (error || !ARRAY_NEW(stage->placed, market->n_bids * stage->n_zones) ||
        !ARRAY_NEW(stage->keys, n_keys * stage->n_zones) ||
        !ARRAY_NEW(stage->guarantees, n_guarantees)) {
        stage_clear(stage);
        return -ENOMEM;
    }
    for (size_t z = 0; z < stage->n_zones; z++)
        stage->zones[z].keys = stage->keys + z * n_keys;
    stage->has_guarantees = n_guarantees > 0;
    return 0;
}

void stage_clear(struct stage *stage)
{
    free(stage->zones);
    free(stage->scenes);
    free(stage->placed);
    free(stage->keys);
    free(stage->guarantees);
    *stage = (struct stage){0};
}

bool stage_scene_has_bid(const struct stage *stage, const struct scene *scene,
                         const struct bid *bid)
{
    if (!zone_has_bid(&stage->zones[scene->zone], bid))
        return false;
    return bid_is_cpu_wide(bid) ||
           bid_descends_from(scene->tips[bid->on_task ? CHAIN_TASKS : CHAIN_CGROUPS], bid);
}

bool stage_is_placed(const struct stage *stage, const struct bid *bid, size_t zone)
{
    return stage->placed[bid->index * stage->n_zones + zone];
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
    const struct zone *zone = &stage->zones[scene->zone];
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

    for (size_t b = 0; b < stage->market->n_bids; b++) {
        const struct bid *bid = stage->market->bids[b];

        if (bid->mode != BID_FLEXIBLE || !bid->min_share ||
            (bid != extra && !stage_is_placed(stage, bid, scene->zone)) ||
            !stage_scene_has_bid(stage, scene, bid))
            continue;
        for (size_t c = 0; c < bid->n_claims; c++) {
            const struct claim *claim = &bid->claims[c];

            if (!zone_has_key(&stage->zones[scene->zone], claim->key) &&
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
        load_add_plain(&with_floor, market->floor);
    if (!load_fits(&with_floor, market->gauge))
        return false;
    return !stage->has_guarantees ||
           guarantees_fit(stage->guarantees, stage_gather_guarantees(stage, scene, bid), &firm,
                          market->gauge);
}

static bool stage_zone_admits(const struct stage *stage, size_t z, const struct bid *bid)
{
    const struct zone *zone = &stage->zones[z];

    for (size_t s = zone->first_scene; s < zone->first_scene + zone->n_scenes; s++)
        if (stage_scene_has_bid(stage, &stage->scenes[s], bid) &&
            !stage_scene_admits(stage, &stage->scenes[s], bid))
            return false;
    return true;
}

static void stage_place_in(struct stage *stage, const struct bid *bid, size_t z)
{
    struct zone *zone = &stage->zones[z];

    if (!zone_has_bid(zone, bid))
        return;
    stage->placed[bid->index * stage->n_zones + z] = true;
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

void stage_place(struct stage *stage, const struct bid *bid)
{
    for (size_t z = 0; z < stage->n_zones; z++)
        stage_place_in(stage, bid, z);
}

static void stage_place_if_room(struct stage *stage, const struct bid *bid)
{
    for (size_t z = 0; z < stage->n_zones; z++) {
        const bool admitted = stage_zone_admits(stage, z, bid);

        if (bid->on_task && !admitted)
            return;
        if (!bid->on_task && admitted)
            stage_place_in(stage, bid, z);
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

/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/admit.h"

#include <errno.h>
#include <limits.h>
#include <sys/param.h>

#include "daemon/arbiter/stage.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static unsigned market_free(const struct market *market, const struct load *firm)
{
    const unsigned spare = load_spare(firm, market->model);

    return spare > market->floor ? spare - market->floor : 0;
}

static bool stage_admits_alone(const struct stage *stage, const struct scene *scene,
                               const struct bid *bid)
{
    for (size_t c = 0; bid->mode == BID_FLEXIBLE && c < bid->n_claims; c++)
        if (!load_fits_with(&stage->zoning.zones[scene->zone].fixed, &bid->claims[c].load,
                            stage->market->model))
            return false;
    return !bid_is_firm(bid) || stage_scene_admits(stage, scene, bid);
}

static void verdict_add_shortage(struct verdict *verdict, const struct stage *stage,
                                 const struct scene *scene, const struct bid *bid)
{
    const struct market *market = stage->market;
    const struct load firm = stage_firm_load(stage, scene, NULL);
    const unsigned free =
        bid->mode == BID_FLEXIBLE ? load_spare(&firm, market->model) : market_free(market, &firm);

    if (verdict->admitted || free < verdict->free) {
        verdict->free = free;
        verdict->wanted = stage_firm_load(stage, scene, bid);
        if (bid->mode != BID_FLEXIBLE)
            load_add_events(&verdict->wanted, UNCONSTRAINED, market->floor);
    }
    verdict->admitted = false;
    cpuset_unite(&verdict->short_cpus, &stage->zoning.zones[scene->zone].cpus);
    for (size_t b = 0, n = stage_cast(stage, scene); b < n; b++)
        if (stage_is_placed(stage, stage->cast[b], scene->zone))
            market->bids[stage->cast[b]->index]->blamed = true;
}

/* `spare` already stands for the scenes whose events could use any general counter. */
static void verdict_add_room(struct verdict *verdict, const struct stage *stage,
                             const struct scene *scene, const struct bid *bid)
{
    const struct load firm = stage_firm_load(stage, scene, bid);
    struct load nested = {0};

    verdict->spare = MIN(verdict->spare, load_spare(&firm, stage->market->model));
    stage_add_nested(stage, scene, BID_PINNED, &nested);
    stage_add_nested(stage, scene, BID_HOLD, &nested);
    if (!load_is_constrained(&nested) || verdict->n_nested > VERDICT_NESTED_MAX)
        return;
    for (size_t n = 0; n < verdict->n_nested; n++)
        if (load_equal(&verdict->nested[n], &nested))
            return;
    if (verdict->n_nested++ < VERDICT_NESTED_MAX)
        verdict->nested[verdict->n_nested - 1] = nested;
}

/* Against the machine and its configuration alone. Outsiders come and go, so they are left out. */
static void admit_alone(struct stage *stage, const struct bid *bid, struct verdict *verdict)
{
    const struct market *market = stage->market;

    for (size_t b = 0; b < market->n_bids && !market->bids[b]->lease; b++)
        if (market->bids[b]->mode == BID_HOLD)
            stage_place(stage, market->bids[b]);
    for (size_t s = 0; s < stage->n_scenes; s++) {
        const struct scene *scene = &stage->scenes[s];

        if (stage_scene_has_bid(stage, scene, bid) && !stage_admits_alone(stage, scene, bid))
            verdict_add_shortage(verdict, stage, scene, bid);
    }
    verdict->hopeless = !verdict->admitted;
    stage_unplace(stage);
}

int admit_bid(const struct market *market, const struct bid *bid, struct verdict *verdict)
{
    AUTO(stage_clear) struct stage stage = {0};

    *verdict = (struct verdict){.admitted = true, .spare = UINT_MAX};
    for (size_t b = 0; b < market->n_bids; b++)
        market->bids[b]->blamed = false;
    if (stage_build(&stage, market) < 0)
        return -ENOMEM;
    admit_alone(&stage, bid, verdict);
    if (verdict->hopeless || !bid_is_firm(bid))
        return 0;

    if (stage_place_granted(&stage, bid) < 0)
        return -ENOMEM;
    /* Room that the queue waits for is not free, or small requests would starve a large one. */
    for (size_t b = 0; b < market->n_bids; b++) {
        const struct bid *other = market->bids[b];

        if (other->standing == BID_QUEUED && bid_is_firm(other) &&
            (other->lease == bid->lease ? b < bid->index : bid_precedes(other, bid)))
            stage_place(&stage, other);
    }
    for (size_t s = 0; s < stage.n_scenes; s++) {
        const struct scene *scene = &stage.scenes[s];

        if (!stage_scene_has_bid(&stage, scene, bid))
            continue;
        if (stage_scene_admits(&stage, scene, bid))
            verdict_add_room(verdict, &stage, scene, bid);
        else
            verdict_add_shortage(verdict, &stage, scene, bid);
    }
    return 0;
}

bool admit_all_granted(const struct market *market)
{
    AUTO(stage_clear) struct stage stage = {0};
    const struct bid nobody = {.mode = BID_FLEXIBLE};

    if (stage_build(&stage, market) < 0 || stage_place_granted(&stage, NULL) < 0)
        return false;
    for (size_t s = 0; s < stage.n_scenes; s++)
        if (!stage_scene_admits(&stage, &stage.scenes[s], &nobody))
            return false;
    return true;
}

/* Only CPU-wide bids have keys, and they come first in a zone as in a cast. */
static bool zone_saw_key(const struct zone *zone, size_t end_bid, size_t end_claim, uint64_t key)
{
    for (size_t b = 0; key && b <= end_bid; b++) {
        const struct bid *bid = zone->bids[b];

        if (bid->mode != BID_FLEXIBLE || bid->standing != BID_GRANTED)
            continue;
        for (size_t c = 0; c < (b == end_bid ? end_claim : bid->n_claims); c++)
            if (bid->claims[c].key == key)
                return true;
    }
    return zone_has_key(zone, key);
}

/* The flexible events of a scene's task and cgroup bids or, with none, of its CPU-wide bids. */
static unsigned stage_flexible_size(const struct stage *stage, const struct scene *scene)
{
    const struct zone *zone = &stage->zoning.zones[scene->zone];
    unsigned size = 0;

    for (size_t b = 0, n_cast = stage_cast(stage, scene); b < n_cast; b++) {
        const struct bid *bid = stage->cast[b];

        if (bid->mode != BID_FLEXIBLE || bid->standing != BID_GRANTED ||
            bid_is_cpu_wide(bid) != scene_is_bare(scene))
            continue;
        for (size_t c = 0; c < bid->n_claims; c++)
            if (!zone_saw_key(zone, b, c, bid->claims[c].key))
                size += load_size(&bid->claims[c].load);
    }
    return size;
}

/* Counts them from the lowest up, so each once. */
static unsigned stage_flexible_filters(const struct stage *stage, const struct scene *scene)
{
    unsigned n = 0;

    for (uint16_t last = 0; stage->has_flexible_filters; n++) {
        uint16_t next = FILTER_CLASH;

        for (size_t b = 0, n_cast = stage_cast(stage, scene); b < n_cast; b++) {
            const struct bid *bid = stage->cast[b];

            if (bid->mode != BID_FLEXIBLE || bid->standing != BID_GRANTED)
                continue;
            for (size_t c = 0; c < bid->n_claims; c++)
                if (bid->claims[c].load.filter > last)
                    next = MIN(next, bid->claims[c].load.filter);
        }
        if (next == FILTER_CLASH)
            break;
        last = next;
    }
    return n;
}

static struct usage stage_usage(const struct stage *stage, const struct zone *zone)
{
    const struct market *market = stage->market;
    const struct scene *scenes = &stage->scenes[zone->first_scene];
    struct usage usage = {.cpus = zone->cpus, .free = market->model->counters};
    struct load taken = {0}, unleased = {0};

    for (size_t b = 0; b < market->n_bids && !market->bids[b]->lease; b++) {
        const struct bid *bid = market->bids[b];

        if (!zone_has_bid(zone, bid))
            continue;
        load_add(&unleased, &bid->claims[0].load);
        if (bid->mode == BID_TAKEN)
            load_add(&taken, &bid->claims[0].load);
    }
    const unsigned capacity = load_spare(&unleased, market->model);

    usage.outsiders = taken.taken;
    usage.taken = market->model->counters - load_spare(&taken, market->model);
    usage.kept = market->model->counters - usage.taken - capacity;
    for (size_t s = 0; s < zone->n_scenes; s++) {
        const struct load firm = stage_firm_load(stage, &scenes[s], NULL);
        const unsigned pinned = capacity - load_spare(&firm, market->model);
        const unsigned flexible = s ? stage_flexible_size(stage, &scenes[s]) : 0;
        const unsigned free = market_free(market, &firm);
        const unsigned filters = stage_flexible_filters(stage, &scenes[s]);

        usage.pinned = MAX(usage.pinned, pinned);
        usage.flexible = MAX(usage.flexible, flexible);
        usage.free = MIN(usage.free, free);
        usage.recorder_is_pinned |= firm.filter != 0;
        usage.filters = MAX(usage.filters, filters);
    }
    usage.flexible += stage_flexible_size(stage, &scenes[0]);
    return usage;
}

int admit_survey(const struct market *market, struct usage **usages, size_t *n)
{
    AUTO(stage_clear) struct stage stage = {0};

    if (stage_build(&stage, market) < 0 || stage_place_granted(&stage, NULL) < 0 ||
        !ARRAY_NEW(*usages, stage.zoning.n_zones))
        return -ENOMEM;
    for (size_t z = 0; z < stage.zoning.n_zones; z++)
        (*usages)[z] = stage_usage(&stage, &stage.zoning.zones[z]);
    *n = stage.zoning.n_zones;
    return 0;
}

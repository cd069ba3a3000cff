/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/zone.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

/* A zone while the CPUs are being sorted. */
struct part {
    uint16_t size;
    uint16_t inside; /* of the bid at hand, and not yet moved */
    uint16_t heir;   /* the part that they move to, or 0; at the end, its zone plus 1 */
};

static void parts_split(struct part *parts, size_t *n_parts, uint16_t *part_of,
                        const struct cpuset *cpus)
{
    cpuset_each(cpu, cpus)
        parts[part_of[cpu]].inside++;
    cpuset_each(cpu, cpus) {
        struct part *part = &parts[part_of[cpu]];

        if (!part->heir && part->inside == part->size) {
            part->inside = 0;
        } else if (part->inside) {
            if (!part->heir)
                part->heir = (uint16_t)(*n_parts)++;
            part_of[cpu] = part->heir;
            parts[part->heir].size++;
            part->size--;
            if (!--part->inside)
                part->heir = 0;
        }
    }
}

/* Gives those of its CPUs that the pool has; or false, if the bid before it has the same. */
static bool market_cpus_are_news(const struct market *market, size_t b, struct cpuset *cpus)
{
    if (b > 0 && cpuset_equal(&market->bids[b]->cpus, &market->bids[b - 1]->cpus))
        return false;
    *cpus = market->bids[b]->cpus;
    cpuset_intersect(cpus, &market->cpus);
    return true;
}

static int zoning_find_zones(struct zoning *zoning, const struct market *market)
{
    const unsigned n_cpus = cpuset_count(&market->cpus);
    AUTO(free_memory) struct part *parts = NULL;
    size_t n_parts = 1;
    struct cpuset cpus;

    if (!ARRAY_NEW(parts, n_cpus) || !ARRAY_NEW(zoning->zone_of, CPUSET_MAX))
        return -ENOMEM;
    parts->size = (uint16_t)n_cpus;
    for (size_t b = 0; b < market->n_bids; b++)
        if (market_cpus_are_news(market, b, &cpus) && !cpuset_equal(&cpus, &market->cpus))
            parts_split(parts, &n_parts, zoning->zone_of, &cpus);
    if (!ARRAY_NEW(zoning->zones, n_parts))
        return -ENOMEM;
    zoning->zones->first_cpu = -1;
    cpuset_each(cpu, &market->cpus) {
        struct part *part = &parts[zoning->zone_of[cpu]];

        if (!part->heir) {
            zoning->zones[zoning->n_zones].first_cpu = cpu;
            part->heir = (uint16_t)++zoning->n_zones;
        }
        zoning->zone_of[cpu] = (uint16_t)(part->heir - 1);
        cpuset_add(&zoning->zones[part->heir - 1].cpus, cpu);
    }
    zoning->n_zones = n_parts;
    return 0;
}

static bool zoning_add_seat(struct zoning *zoning, size_t *n_seats, size_t zone)
{
    if (!ARRAY_GROW(zoning->seat_zones, *n_seats))
        return false;
    zoning->seat_zones[(*n_seats)++] = (uint16_t)zone;
    zoning->zones[zone].n_bids++;
    return true;
}

static int zoning_find_seats(struct zoning *zoning, const struct market *market)
{
    bool has_room = ARRAY_NEW(zoning->first_seat, market->n_bids + 1);
    size_t n_seats = 0;
    struct cpuset cpus;

    for (size_t b = 0; has_room && b < market->n_bids; b++) {
        market->bids[b]->index = b;
        if (!market_cpus_are_news(market, b, &cpus)) {
            for (size_t s = zoning->first_seat[b - 1]; has_room && s < zoning->first_seat[b]; s++)
                has_room = zoning_add_seat(zoning, &n_seats, zoning->seat_zones[s]);
        } else if (!cpuset_is_empty(&cpus) && cpuset_equal(&cpus, &market->cpus)) {
            for (size_t z = 0; has_room && z < zoning->n_zones; z++)
                has_room = zoning_add_seat(zoning, &n_seats, z);
        } else {
            cpuset_each(cpu, &cpus)
                if (has_room && zoning->zones[zoning->zone_of[cpu]].first_cpu == cpu)
                    has_room = zoning_add_seat(zoning, &n_seats, zoning->zone_of[cpu]);
        }
        zoning->first_seat[b + 1] = n_seats;
    }
    return has_room && ARRAY_NEW(zoning->zone_bids, n_seats) ? 0 : -ENOMEM;
}

static void zoning_list_bids(struct zoning *zoning, const struct market *market, bool wide)
{
    for (size_t b = 0; b < market->n_bids; b++) {
        if (bid_is_cpu_wide(market->bids[b]) != wide)
            continue;
        for (size_t s = zoning->first_seat[b]; s < zoning->first_seat[b + 1]; s++) {
            struct zone *zone = &zoning->zones[zoning->seat_zones[s]];

            zone->bids[zone->n_bids++] = market->bids[b];
            zone->n_wide += wide;
        }
    }
}

int zoning_build(struct zoning *zoning, const struct market *market)
{
    *zoning = (struct zoning){0};
    if (zoning_find_zones(zoning, market) < 0 || zoning_find_seats(zoning, market) < 0)
        return -ENOMEM;
    for (size_t z = 0, used = 0; z < zoning->n_zones; z++) {
        zoning->zones[z].bids = zoning->zone_bids + used;
        used += zoning->zones[z].n_bids;
        zoning->zones[z].n_bids = 0;
    }
    zoning_list_bids(zoning, market, true);
    zoning_list_bids(zoning, market, false);
    return 0;
}

void zoning_clear(struct zoning *zoning)
{
    free(zoning->zones);
    free(zoning->zone_of);
    free(zoning->first_seat);
    free(zoning->seat_zones);
    free(zoning->zone_bids);
    *zoning = (struct zoning){0};
}

size_t zoning_find_seat(const struct zoning *zoning, const struct bid *bid, size_t zone)
{
    const size_t end = zoning_end_seat(zoning, bid);
    size_t low = zoning_first_seat(zoning, bid), high = end;

    if (high - low == zoning->n_zones)
        return low + zone;
    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (zoning->seat_zones[middle] < zone)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && zoning->seat_zones[low] == zone ? low : SEAT_NONE;
}

bool zone_has_key(const struct zone *zone, uint64_t key)
{
    for (size_t i = 0; key && i < zone->n_keys; i++)
        if (zone->keys[i] == key)
            return true;
    return false;
}

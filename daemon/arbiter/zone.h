/* SPDX-License-Identifier: MIT */
/*
 * CPUs with the same bids form a zone, and a bid has a seat in each of its zones. So the arbiter's
 * work grows with the seats, and not with the CPUs, nor with the bids times the zones.
 */
#pragma once

#include "daemon/arbiter/bid.h"

#define SEAT_NONE SIZE_MAX

struct zone {
    struct cpuset cpus;
    int first_cpu;
    const struct bid **bids; /* the CPU-wide ones first; each sort in the market's order */
    size_t n_bids, n_wide;

    /* The stage's. */
    size_t first_scene, n_scenes; /* the first is bare */
    struct load fixed;            /* the CPU-wide pins and holds that have been placed */
    uint64_t *keys;               /* of those pins */
    size_t n_keys;
};

struct zoning {
    struct zone *zones; /* by first CPU; there is at least one */
    size_t n_zones;
    uint16_t *zone_of;    /* by CPU */
    size_t *first_seat;   /* by bid, and one past the last */
    uint16_t *seat_zones; /* by seat; ascending for each bid */
    const struct bid **zone_bids;
};

/* Also numbers the bids. Call zoning_clear() afterwards, even on failure. */
int zoning_build(struct zoning *zoning, const struct market *market);
void zoning_clear(struct zoning *zoning);

static inline size_t zoning_first_seat(const struct zoning *zoning, const struct bid *bid)
{
    return zoning->first_seat[bid->index];
}

static inline size_t zoning_end_seat(const struct zoning *zoning, const struct bid *bid)
{
    return zoning->first_seat[bid->index + 1];
}

size_t zoning_find_seat(const struct zoning *zoning, const struct bid *bid, size_t zone);

static inline bool zone_has_bid(const struct zone *zone, const struct bid *bid)
{
    return cpuset_has(&bid->cpus, zone->first_cpu);
}

bool zone_has_key(const struct zone *zone, uint64_t key);

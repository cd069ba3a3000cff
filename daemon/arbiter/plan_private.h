/* SPDX-License-Identifier: MIT */
/* The inside of a plan: plan.c makes it, rivals.c shares it out, and slice.c runs it. */
#pragma once

#include "daemon/arbiter/plan.h"
#include "daemon/arbiter/stage.h"

/* What is switched as one: a task claim, or the equal CPU-wide claims of one zone. */
struct unit {
    struct bid *bid; /* the oldest that wants it */
    struct claim *claim;
    size_t zone;
    size_t *scenes; /* those it must fit in */
    size_t n_scenes;
    size_t rival;     /* union-find: units that compete, however indirectly, have one root */
    bool has_company; /* of a root: several leases compete */
    bool shared;      /* by several leases */
    bool starved;
    bool rotates;
    double share;
    double guarantee;

    double credit; /* nanoseconds since it last had its share */
    double owed;   /* nanoseconds of running time that it is behind its guarantee */
    double rank;
    bool on;
};

/* A scene as flexible events find it. */
struct arena {
    struct load firm; /* CPU-wide pins, and every hold */
    struct load
        task_pins;   /* and cgroups': the kernel displaces flexible events for these by itself */
    bool heeds_pins; /* unless counters are taken at open, or it might displace a minimum share */
    bool held;       /* a hold or outside pressure: the kernel must not fill every counter */
    bool matters;    /* false if it adds nothing to the zone's first scene */

    struct load on;
    bool task_on;
};

/* Entries of `unit_of` that are not units. */
#define UNIT_NEVER SIZE_MAX
#define UNIT_ALWAYS (SIZE_MAX - 1)

struct plan {
    struct stage stage;
    struct arena *arenas; /* by scene */
    struct unit *units;
    struct unit **order;
    size_t n_units;
    size_t *first_claim; /* by bid */
    size_t *unit_of;     /* by claim, then zone */
    double *top_credit;  /* scratch, by root unit */
    double slice;
    uint16_t zone_of[CPUSET_MAX];
};

/* What is in the way of a unit in an arena before any flexible event runs. */
struct load arena_firm_load(const struct arena *arena, bool for_task);

static inline size_t *plan_slot(const struct plan *plan, const struct bid *bid, size_t claim,
                                size_t zone)
{
    return &plan->unit_of[(plan->first_claim[bid->index] + claim) * plan->stage.n_zones + zone];
}

/*
 * Whether it must fit beside the pins of tasks and cgroups, and not leave it to the kernel to
 * displace it: the kernel would mix its branch filter with theirs, or bring it back unwiped.
 */
static inline bool unit_heeds_pins(const struct unit *unit)
{
    return unit->bid->on_task || unit->claim->load.filter;
}

static inline bool bid_takes_turns(const struct bid *bid)
{
    return bid->mode == BID_FLEXIBLE && bid->standing == BID_GRANTED;
}

/* Gives each unit its share and its rivals. `n_claims` is the market's total. */
int plan_share(struct plan *plan, size_t n_claims);

/* Marks the bids that the kernel may rotate. */
void plan_find_rotation(struct plan *plan);

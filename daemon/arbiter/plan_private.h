/* SPDX-License-Identifier: MIT */
/* The inside of a plan: plan.c makes it, rivals.c shares it out, and slice.c runs it. */
#pragma once

#include "daemon/arbiter/plan.h"
#include "daemon/arbiter/stage.h"

/* What is switched as one: a task claim, or the equal CPU-wide claims of one zone. */
struct unit {
    struct bid *bid; /* the oldest that wants it */
    struct claim *claim;
    uint64_t key;
    size_t last_scene; /* that it was tried in, plus 1 */
    size_t *scenes;    /* those it must fit in */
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
    /* With cgroups' pins: the kernel displaces flexible events for these by itself. */
    struct load task_pins;
    bool heeds_pins; /* unless counters are taken at open, or it might displace a minimum share */
    bool held;       /* a hold or outside pressure: the kernel must not fill every counter */
    bool matters;    /* false if it adds nothing to the zone's first scene */

    struct load on;
    bool task_on;
};

/* In `unit_of`: it rides on a pin. */
#define UNIT_ALWAYS SIZE_MAX

struct plan {
    struct stage stage;
    struct arena *arenas; /* by scene */
    struct unit *units;
    struct unit **order;
    size_t n_units;
    size_t *first_slot; /* by bid that takes turns */
    size_t *unit_of;    /* by slot */
    double *top_credit; /* scratch, by root unit */
    double slice;
};

/* What is in the way of a unit in an arena before any flexible event runs. */
struct load arena_firm_load(const struct arena *arena, bool for_task);

/* A bid that takes turns has a slot for each claim: in each of its seats, unless it is a task's. */
static inline size_t *plan_slots(const struct plan *plan, const struct bid *bid, size_t seat)
{
    const size_t row = bid->on_task ? 0 : seat - zoning_first_seat(&plan->stage.zoning, bid);

    return &plan->unit_of[plan->first_slot[bid->index] + row * bid->n_claims];
}

/* The bid must be in that zone. */
static inline size_t *plan_zone_slots(const struct plan *plan, const struct bid *bid, size_t zone)
{
    return plan_slots(plan, bid, zoning_find_seat(&plan->stage.zoning, bid, zone));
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

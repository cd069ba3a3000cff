/* SPDX-License-Identifier: MIT */
/*
 * The data of a plan. plan.c builds it, rivals.c fills in the shares, cpu_list.c packs the CPU-wide
 * groups, and slice.c runs it.
 */
#pragma once

#include "daemon/arbiter/corun.h"

/*
 * A unit is what the plan turns on and off as a whole: one group of a task, or the equal CPU-wide
 * groups of one CPU class.
 */
struct unit {
    const struct demand *demand; /* the oldest demand that wants the unit */
    const struct group_demand *group;
    struct allocation *allocation; /* the allocation of `demand` */
    size_t last_set;               /* the last corun set that the unit was tried in, plus 1 */
    size_t *sets;                  /* the corun sets in which the unit must fit */
    size_t n_sets;
    size_t rival;            /* union-find: units that compete, however indirectly, have one root */
    bool has_several_leases; /* in a root: the competing units belong to several leases */
    bool shared;             /* several leases share the unit */
    bool starved;
    bool rotates;
    double share;
    double guarantee;

    struct cpu_list *list; /* NULL unless the unit is one of a list's members */
    size_t pack;           /* members with the same number form one kernel group */
    unsigned n_pads;       /* how many padding events that kernel group has */
    unsigned spare_beside; /* the general counters that the unit leaves free when it runs alone */
    double coverage;       /* the fraction of time that the kernel would run the pack */

    double credit; /* nanoseconds since the unit last had its share */
    double owed;   /* nanoseconds that the unit is behind its minimum share */
    double rank;
    bool on;
};

/* The room that flexible events have in one corun set. */
struct corun_room {
    struct load guaranteed; /* CPU-wide pins, and every hold */
    /* The pins of tasks and cgroups, for which the kernel displaces flexible events by itself. */
    struct load task_pins;
    bool heeds_pins; /* even CPU-wide events must leave room for `task_pins` */
    bool held;       /* the kernel must not fill every counter, as during a hold */
    bool matters;    /* false if planning the class's CPU-wide set covers this set too */
    bool is_crowded; /* the set's flexible groups cannot all run at once */

    struct load on;
    bool task_on;
};

/* The CPU-wide flexible groups of one CPU class; see cpu_list.h. */
struct cpu_list {
    struct unit **members; /* sorted by pack if the list rotates */
    size_t n_members;
    bool is_short; /* some member's share is less than all the time */
    bool takes_turns;
    bool rotates;
    unsigned pad_constraint;

    bool is_bounded; /* the list never takes more than `bound`, and tasks share the rest */
    struct load bound;
    struct load on;
};

/* In `unit_of`, this marks a flexible group that shares a pin's counters and so always runs. */
#define UNIT_ALWAYS SIZE_MAX

struct plan {
    struct corun_table table;
    struct allocation *const *allocations; /* by demand */
    struct corun_room *rooms;              /* by corun set */
    struct cpu_list *cpu_lists;            /* by CPU class */
    struct unit **list_members;            /* the members of all lists */
    struct unit *units;
    struct unit **order;
    size_t n_units;
    size_t *first_slot; /* indexed by demand; valid only for granted flexible ones */
    size_t *unit_of;    /* by slot */
    double *top_credit; /* scratch, by root unit */
    double slice;
};

/* Returns what occupies the counters before any flexible event runs. */
static inline struct load corun_room_guaranteed_load(const struct corun_room *room, bool for_task)
{
    struct load load = room->guaranteed;

    if (for_task || room->heeds_pins)
        load_add(&load, &room->task_pins);
    return load;
}

/* A flexible demand has a slot for each group, and for each CPU class unless it is on a task. */
static inline size_t *plan_slots(const struct plan *plan, const struct demand *demand,
                                 size_t placement)
{
    const size_t row =
        demand->on_task ? 0 : placement - cpu_classes_first_placement(&plan->table.classes, demand);

    return &plan->unit_of[plan->first_slot[demand->index] + row * demand->n_groups];
}

/* The demand must have CPUs in that class. */
static inline size_t *plan_class_slots(const struct plan *plan, const struct demand *demand,
                                       size_t cpu_class)
{
    return plan_slots(plan, demand,
                      cpu_classes_find_placement(&plan->table.classes, demand, cpu_class));
}

/*
 * Returns whether the unit must fit beside the pins of tasks and cgroups. A unit that records
 * branches must, because the kernel would mix its filter with theirs, or resume it with their
 * branches in the recorder.
 */
static inline bool unit_heeds_pins(const struct unit *unit)
{
    return unit->demand->on_task || unit->group->load.filter;
}

static inline bool unit_is_short(const struct unit *unit)
{
    return unit->share <= 0.999;
}

static inline bool unit_takes_counters(const struct unit *unit)
{
    return !unit->starved && load_size(&unit->group->load);
}

static inline bool unit_is_bounded(const struct unit *unit)
{
    return unit->list && unit->list->is_bounded;
}

/*
 * Returns whether the unit has a minimum share or a branch filter. Only the broker's slices keep
 * those safe from rivals.
 */
static inline bool unit_has_promise(const struct unit *unit)
{
    return unit->guarantee > 0 || unit->group->load.filter;
}

/*
 * The kernel may not rotate a unit with a branch filter, which it would mix with others, or with a
 * minimum share, which it would keep only on average.
 */
static inline bool unit_may_rotate(const struct unit *unit)
{
    return !unit->demand->needs_slices && !unit->group->load.filter &&
           unit->guarantee <= 0.75 * unit->share;
}

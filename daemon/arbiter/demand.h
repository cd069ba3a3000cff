/* SPDX-License-Identifier: MIT */
/*
 * The arbiter decides which events may use one pool's counters, and when. It makes no system call,
 * reads no clock and never writes to its input, so equal inputs give equal answers.
 *
 * This header has the input (struct pool_demand) and the output (struct allocation). admit.h
 * decides whether a new demand fits. plan.h divides the counters between the granted demands.
 */
#pragma once

#include <stddef.h>

#include "daemon/arbiter/load.h"
#include "proto/cpuset.h"

enum demand_mode {
    DEMAND_FLEXIBLE,
    DEMAND_PINNED,
    DEMAND_HOLD,     /* counters that even flexible events must leave empty */
    DEMAND_OUTSIDER, /* counters that a program outside the broker has pinned */
};

enum demand_state {
    DEMAND_GRANTED,
    DEMAND_QUEUED,
    DEMAND_REPLACED, /* the lease is trying new events, and these take no counters meanwhile */
};

/* Where a demand stands among the queued ones. */
enum queue_place {
    QUEUE_BY_AGE,
    QUEUE_FIRST, /* the demand replaces one that had as many counters */
    QUEUE_LAST,  /* the demand enlarges a lease, so it is the newest of its priority */
};

/* The counters that one event group needs. Its events run together or not at all. */
struct group_demand {
    struct load load;
    struct load pack; /* the load of the whole kernel group that contains this event group */
    uint64_t key;     /* CPU-wide groups with the same nonzero key share their counters */
};

/* What one lease wants of one pool. */
struct demand {
    uint64_t lease; /* the lease's id, so lower is older; 0 for an outsider or a setting */
    size_t index;   /* the position in pool_demand.demands, which the caller sets */
    enum demand_mode mode;
    enum demand_state state;
    const struct cpuset *cpus; /* limited to a task's or cgroup's cpuset, so possibly empty */

    /* A task's events are on a CPU only while it runs there, and switch on all CPUs at once. */
    bool on_task;
    /* A cgroup's events are on a CPU only while it runs there, and are switched CPU by CPU. */
    bool in_cgroup;
    /* The innermost other task or cgroup demand that counts wherever this one does. */
    const struct demand *parent;
    /* The older hold on the same job whose counters this demand uses, or NULL; see corun.h. */
    const struct demand *hold;

    struct group_demand *groups;
    size_t n_groups;
    bool is_packable; /* the groups may share kernel groups with other events */
    /*
     * The kernel's rotation would give this task's groups unequal time, so the broker must slice.
     */
    bool needs_slices;

    int32_t priority;
    enum queue_place queue_place;
    bool preemptible;

    uint64_t user; /* the account whose fair share pays for this demand */
    uint32_t user_weight;
    uint32_t weight;
    uint32_t min_share; /* percent */
    unsigned pressure;  /* how many counters the flexible events of outsiders seem to take */
    bool frozen;        /* the next slice must not switch this demand's groups */
};

static inline bool demand_is_cpu_wide(const struct demand *demand)
{
    return !demand->on_task && !demand->in_cgroup;
}

/* A demand also counts as its own descendant. */
static inline bool demand_descends_from(const struct demand *demand, const struct demand *ancestor)
{
    while (demand && demand != ancestor)
        demand = demand->parent;
    return demand;
}

/* Returns whether the demand uses the counters of `hold`, directly or through another hold. */
static inline bool demand_is_inside(const struct demand *demand, const struct demand *hold)
{
    while (demand && demand->hold != hold)
        demand = demand->hold;
    return demand;
}

/* Pins, holds and minimum shares are promises, so they need room of their own. */
static inline bool demand_is_guaranteed(const struct demand *demand)
{
    return demand->mode != DEMAND_FLEXIBLE || demand->min_share > 0;
}

static inline bool demand_takes_turns(const struct demand *demand)
{
    return demand->mode == DEMAND_FLEXIBLE && demand->state == DEMAND_GRANTED;
}

/* Returns whether one of the demand's first `n` groups has this key. No group shares the key 0. */
static inline bool demand_has_key(const struct demand *demand, size_t n, uint64_t key)
{
    for (size_t g = 0; key && g < n; g++)
        if (demand->groups[g].key == key)
            return true;
    return false;
}

/* Returns the branch filter of all groups together, as struct load has it. */
static inline uint16_t demand_branch_filter(const struct demand *demand)
{
    uint16_t filter = 0;

    for (size_t g = 0; g < demand->n_groups; g++)
        filter = filters_merge(filter, demand->groups[g].load.filter);
    return filter;
}

/* The arbiter's whole input for one pool. */
struct pool_demand {
    const struct counter_model *model;
    struct cpuset cpus;
    bool by_open;             /* the kernel assigns counters at open, as it does debug registers */
    bool slices_all;          /* the broker slices even the groups that the kernel could rotate */
    uint16_t pad_constraints; /* a bit for each constraint that the pool can pad a pack with */
    unsigned floor;           /* how many general counters pins and holds must leave free */
    const struct demand **demands; /* outsiders and settings first, then leases by age */
    size_t n_demands;
};

/* How far a group is behind its share. Each plan passes this on to the next plan. */
struct slice_credit {
    double credit, owed;
    bool was_on;
};

struct group_allocation {
    double share; /* the group's fair fraction of the time, on its worst CPU */
    struct slice_credit carried;
};

/* What a plan gives one demand. */
struct allocation {
    struct group_allocation *groups; /* parallel to the demand's groups */
    struct cpuset
        *denied;     /* the first plan to deny a CPU allocates this, and the caller frees it */
    bool is_denied;  /* allocation_denied() is not empty */
    bool contended;  /* some group cannot run all the time */
    bool rotates;    /* all groups stay enabled, and the kernel multiplexes them */
    bool meets_pins; /* a task's pin can displace the groups */
    unsigned room;   /* the general counters left for flexible events on the fullest CPU */
    struct load guaranteed; /* the pins, holds and outsiders on that CPU */
};

/* Returns the CPUs where a pin is preempted, or a flexible group never fits. */
static inline const struct cpuset *allocation_denied(const struct allocation *allocation)
{
    static const struct cpuset none;

    return allocation->denied ? allocation->denied : &none;
}

/* SPDX-License-Identifier: MIT */
/*
 * One scarce thing on each of some CPUs: a core PMU, an uncore box, the debug registers.
 *
 * pool.c keeps the bids, capacity.c counts the counters, outsiders.c finds those that others have
 * pinned, and schedule.c carries out the arbiter's plan.
 */
#pragma once

#include "daemon/arbiter/admit.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/events/catalog.h"
#include "daemon/lease/constraints.h"
#include "daemon/lease/pace.h"
#include "daemon/lease/settings.h"

#define WATCHDOG_ADVICE "sysctl kernel.nmi_watchdog=0 turns it off"

struct broker;
struct stake;

enum {
    POOL_COUNTERS_MAX = PMU_GROUP_MAX / 2, /* a PMU that takes this many events is free-running */
};

enum pool_kind {
    POOL_CORE,
    POOL_UNCORE,
    POOL_DEBUG,
    POOL_TRACE, /* one owner at a time, on the whole machine */
    POOL_IBS,
};

/* Counters that no lease has, but none can use: an outsider's, or kept by the configuration. */
struct absentee {
    struct bid bid;
    struct claim claim;
};

struct pool {
    struct broker *broker;
    const struct source *source;
    char name[80];
    enum pool_kind kind;
    bool is_hybrid;      /* a task may run on CPUs that lack it */
    struct list stakes;  /* by age */
    struct list in_play; /* those of them that are not folded; see fold.h */
    struct table by_pid; /* those on tasks */

    /* Capacity. */
    bool measured;
    struct constraints constraints;
    struct taken *outside; /* by CPU: what outsiders have pinned */
    unsigned cycles_constraint;
    bool runs_fillers;   /* it is safe to run their made-up codes */
    bool resets_at_open; /* its driver zeroes every counter whenever an event is opened */
    bool has_warned_of_cpuset;
    bool overridden;
    bool watchdog;
    bool recorder_is_known, has_recorder;
    struct cpuset suspect;              /* where `outside` may be out of date */
    unsigned doubt_wait, doubt_backoff; /* in rounds of housekeeping */

    /* The arbiter's view, rebuilt when the bids change. */
    struct market market;
    struct headroom spared; /* for standing leases, during one admission; see reserve.h */
    struct absentee *absentees;
    size_t n_absentees;
    bool market_is_stale;

    /* The schedule. */
    struct plan *plan;
    bool plan_is_stale;
    bool doubts_plan;      /* a pin has failed though the plan had room for it */
    bool has_task_pins;    /* or cgroup pins */
    struct cpuset vacated; /* where CPU-wide events have left their counters since the last plan */
    uint64_t charged_at, next_slice_at;
    uint64_t stalled_time; /* by which earlier slices overran */
    struct pace pace;
};

/* pool.c */
int pool_new(struct pool **pool, struct broker *broker, const struct source *source,
             enum pool_kind kind, const char *name);
void pool_free(struct pool *pool);

/* Every core PMU also answers to "core". */
bool pool_is_called(const struct pool *pool, const char *name);

/* Takes in CPUs that have come online. */
void pool_update_cpus(struct pool *pool);

void pool_add_stake(struct pool *pool, struct stake *stake);
void pool_remove_stake(struct pool *pool, struct stake *stake);

/* Must be called before any bid, or what the pool has, changes. */
void pool_invalidate(struct pool *pool);

/* NULL when out of memory. Valid until the next pool_invalidate(). */
const struct market *pool_market(struct pool *pool);

/* capacity.c */

/* Finds out how many counters there are, the first time that it matters. */
int pool_measure(struct pool *pool, struct errmsg *errmsg);

/* How many fillers run at once, or a negative errno. */
int pool_count_running(struct pool *pool);

/* Whether the debug registers for execution are a pool of their own, as on arm64. */
bool debug_registers_are_split(struct pmu *pmu, int cpu);

/* outsiders.c */

void pool_find_first_outsiders(struct pool *pool);

/* Learns the events that have fixed counters, so that outsiders are looked for there too. */
void pool_learn_fixed_counters(struct pool *pool);

/* Looks again at what outsiders have on some CPUs. Returns true if that changed. */
bool pool_remeasure(struct pool *pool, const struct cpuset *cpus);

/* The CPUs on which outsiders are known to have something. */
void pool_outside_cpus(const struct pool *pool, struct cpuset *cpus);

enum pin_trial {
    TRIAL_PASSED,
    TRIAL_DOUBTFUL, /* outsiders may have more than is known */
    TRIAL_FAILED,   /* the pins' own events did not all run */
};

/* Tries whether an admitted pin or hold has its counters right now. Gives the CPUs where not. */
enum pin_trial pool_try_pin(struct pool *pool, const struct stake *stake,
                            const struct verdict *verdict, struct cpuset *where);

/* Has the kernel give out a CPU's counters afresh. */
void pool_reshuffle(const struct pool *pool, int cpu);

/* Follows the NMI watchdog's switch. */
void pool_check_watchdog(struct pool *pool);

/* The constraint of the watchdog's event among a CPU's outsiders; -1 if it is not among them. */
int pool_find_watchdog(const struct pool *pool, const struct taken *taken);

/* schedule.c */

/* Makes a new plan if the bids have changed, and switches to it. */
int pool_replan(struct pool *pool);

/* Ends a slice, which is charged all CPU time since `cpu_time`. Returns the CPU time now. */
uint64_t pool_next_slice(struct pool *pool, uint64_t cpu_time);

/* A running total of the time by which slices have overrun, where that was no mere jitter. */
uint64_t pool_stalled_time(const struct pool *pool);

/* Once a second while it has leases: looks for losses, and for the end of them. */
void pool_keep_house(struct pool *pool);

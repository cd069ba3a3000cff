/* SPDX-License-Identifier: MIT */
/*
 * One scarce thing on each of some CPUs: a core PMU, an uncore box, the debug registers.
 *
 * pool.c keeps the bids, capacity.c measures what there is, and schedule.c carries out the
 * arbiter's plan.
 */
#pragma once

#include "daemon/arbiter/bid.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/events/catalog.h"
#include "daemon/lease/kinds.h"
#include "daemon/lease/pace.h"

struct broker;
struct stake;

enum pool_kind {
    POOL_CORE,
    POOL_UNCORE,
    POOL_DEBUG,
    POOL_TRACE, /* one owner at a time, on the whole machine */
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
    struct kinds kinds;
    uint8_t *outside;           /* by CPU: plain counters that outsiders have pinned */
    struct cpuset cycles_taken; /* where one has the fixed cycle counter */
    struct encoding cycles;
    struct load cycles_load; /* empty if cycles have no counter of their own */
    bool overridden;
    bool watchdog;
    bool recorder_is_known, has_recorder;
    struct cpuset suspect;              /* where `outside` may be out of date */
    unsigned doubt_wait, doubt_backoff; /* in rounds of housekeeping */

    /* The arbiter's view, rebuilt when the bids change. */
    struct market market;
    struct absentee *absentees;
    size_t n_absentees;
    bool market_is_stale;

    /* The schedule. */
    struct plan *plan;
    bool plan_is_stale;
    bool has_task_pins;    /* or cgroup pins */
    struct cpuset vacated; /* where CPU-wide events have left their counters since the last plan */
    uint64_t charged_at, next_slice_at;
    struct pace pace;
};

/* pool.c */
int pool_new(struct pool **pool, struct broker *broker, const struct source *source,
             enum pool_kind kind, const char *name);
void pool_free(struct pool *pool);

/* Every core PMU also answers to "core". */
bool pool_is_called(const struct pool *pool, const char *name);

void pool_add_stake(struct pool *pool, struct stake *stake);
void pool_remove_stake(struct pool *pool, struct stake *stake);

/* Must be called before any bid, or what the pool has, changes. */
void pool_invalidate(struct pool *pool);

/* NULL when out of memory. Valid until the next pool_invalidate(). */
const struct market *pool_market(struct pool *pool);

/* capacity.c */

/* Finds out how many counters there are, the first time that it matters. */
int pool_measure(struct pool *pool, struct fault *fault);

/* Looks again at what outsiders have on some CPUs. Returns true if that changed. */
bool pool_remeasure(struct pool *pool, const struct cpuset *cpus);

/* The CPUs on which outsiders are known to have something. */
void pool_outside_cpus(const struct pool *pool, struct cpuset *cpus);

/* Whether there is room, right now, for all that is pinned where `stake` will be. */
bool pool_check_live(struct pool *pool, const struct stake *stake, unsigned spare);

/* Has the kernel give out a CPU's counters afresh. */
void pool_reshuffle(const struct pool *pool, int cpu);

/* Follows the NMI watchdog's switch. */
void pool_check_watchdog(struct pool *pool);

/* Whether the debug registers for execution are a pool of their own, as on arm64. */
bool debug_registers_are_split(struct pmu *pmu, int cpu);

/* schedule.c */

/* Makes a new plan if the bids have changed, and switches to it. */
int pool_replan(struct pool *pool);

/* Ends a slice, which is charged all CPU time since `cpu_time`. Returns the CPU time now. */
uint64_t pool_next_slice(struct pool *pool, uint64_t cpu_time);

/* Once a second while it has leases: looks for losses, and for the end of them. */
void pool_keep_house(struct pool *pool);

/* SPDX-License-Identifier: MIT */
/*
 * A pool is one scarce resource on some CPUs: a core PMU, an uncore box or the debug registers. The
 * pool layer measures the resource, presents its entries to the arbiter, and carries out the
 * arbiter's plan. It knows a lease only by its id.
 *
 * pools.c creates the pools, capacity.c counts their counters, admit.c decides whether an entry
 * fits, and schedule.c runs the slices.
 */
#pragma once

#include "daemon/arbiter/units.h"
#include "daemon/counter/cgroup_counts.h"
#include "daemon/policy/settings.h"
#include "daemon/pool/constraints.h"

#define WATCHDOG_ADVICE "sysctl kernel.nmi_watchdog=0 turns it off"

enum {
    POOL_COUNTERS_MAX = PMU_GROUP_MAX / 2, /* a PMU that takes this many events is free-running */
};

/* A new kind also needs a row in pools.c, and a way to count its counters in capacity.c. */
enum pool_kind {
    POOL_CORE,
    POOL_UNCORE,
    POOL_DEBUG,
    POOL_TRACE, /* one owner at a time, on the whole machine */
    POOL_IBS,
};

/* The state that all pools and leases share. */
struct pool_context {
    struct backend *backend;
    struct catalog *catalog;
    const struct settings *settings;
    struct counter_context counters;
    unsigned n_sliced;        /* the pools that are slicing, and so share the CPU budget */
    size_t n_pending_cgroups; /* the cgroups of all leases that wait for room or quota */
    bool changed;             /* the broker must retry its queue and make new plans */
    bool cpus_are_stale;      /* the broker must read the online CPUs again */
};

/* One lease's eventset in one pool. */
struct pool_entry {
    struct eventset set;
    struct pool_context *context;
    struct pool *pool;       /* NULL for events that need no counter */
    struct list link;        /* in the pool's `entries` */
    struct list cgroup_link; /* joins a lease's entries for one cgroup */

    /* The lease keeps these up to date. */
    struct bpf_reader *bpf; /* NULL unless the lease counts cgroups by BPF */
    uint64_t user_key;      /* equal for entries that are charged to the same quota */
    bool is_active, is_healthy;

    /* The pool sets these for the broker to read. */
    bool health_changed;
    bool in_the_way; /* this entry is a cause of the pool's last refusal */

    bool crowded;          /* the events got no counter although the plan had room for them */
    bool pack_failed;      /* a CPU-wide pack with these events could not be formed or opened */
    bool lbr_reset_failed; /* see branch_recorder.h */

    /* See dedup.h. */
    struct dedup {
        struct list link;         /* in the pool's `visible`, unless the entry is hidden */
        struct list alike;        /* a ring without a head: a representative and its duplicates */
        struct table_entry entry; /* the key is a hash of the demand */
        bool is_hidden;
    } dedup;

    /* See nest.h. */
    const struct cgroup *cgroup; /* set while the demand is `in_cgroup` */
    struct table_entry by_pid;
    size_t n_children;
    uint64_t latest_birth; /* the latest start of a process that this entry or an older one names */

    /* See slice_timer.h. Times are nanoseconds. */
    uint64_t spent; /* the time spent on this entry in the current switch */
    double cost;    /* the average CPU time of a switch */
    uint64_t switched_at;
    uint64_t pause; /* the least time between two switches, if they are expensive */
};

/* Counters that no lease can use, because an outsider has them or the configuration keeps them. */
struct reserved_demand {
    struct demand demand;
    struct cpuset cpus;
    struct group_demand group;
    struct allocation allocation;
    struct group_allocation group_allocation;
};

/* See slice_timer.h. Times are nanoseconds. */
struct slice_timer {
    size_t n_entries; /* how many entries are multiplexed */
    bool switches;    /* false if the kernel rotates them all, so that the broker only reads */
    bool tasks_only;
    double budget; /* the CPU time allowed for each unit of time, if no other pool is sliced */
    double shortest;
    uint64_t newest; /* when the youngest of the entries was opened */

    double cost; /* the average CPU time to end a slice, without the expensive entries */
    double debt; /* CPU time spent beyond the budget */
    uint64_t paid_at;
    unsigned charges;  /* how many measurements `cost` is based on, up to 4 */
    bool gave_up;      /* slicing faster than the kernel rotates has proved too costly */
    double cheap_part; /* the fraction of the budget that the expensive entries leave */
    unsigned n_reads;  /* how many entries the kernel rotates */
    uint64_t random;
};

struct pool {
    struct pool_context *context;
    const struct source *source;
    struct saved saved;
    char name[80];
    enum pool_kind kind;
    bool is_hybrid;      /* a task may run on CPUs that lack this PMU */
    bool is_execute;     /* these are arm64's debug registers for execution */
    struct list entries; /* oldest first */
    struct list visible; /* the entries that the arbiter sees; see dedup.h */
    struct table by_pid; /* the entries on tasks */

    /* The pool's counters, and what outsiders have taken of them. */
    bool measured;
    struct constraints constraints;
    struct taken *outside; /* by CPU: what outsiders have pinned */
    unsigned cycles_constraint;
    struct encoding pads[CONSTRAINTS_MAX]; /* for the constraints in the input's pad_constraints */
    bool can_run_probe_event; /* the probe event's arbitrary code is safe on this PMU */
    bool resets_at_open;      /* the driver zeroes every counter whenever an event is opened */
    bool has_warned_of_cpuset;
    bool overridden; /* the configuration sets the number of counters */
    bool watchdog;
    bool recorder_is_known, has_recorder;
    struct cpuset suspect_cpus;             /* where `outside` may be out of date */
    unsigned recheck_wait, recheck_backoff; /* in rounds of housekeeping */

    /* The arbiter's input and output, which are rebuilt when a demand changes. */
    struct pool_demand input;        /* `demands` is NULL while the input is out of date */
    struct allocation **allocations; /* parallel to the input's demands */
    /* Room to keep for configured leases; set only during pool_ask_beside(). */
    struct headroom standing_reserve;
    struct reserved_demand *reserved;
    size_t n_reserved;

    /* The current plan, and the state of its slices. */
    struct plan *plan;          /* NULL from pool_invalidate() until pool_replan() */
    bool pin_failed;            /* an uncore pin has failed although the plan had room for it */
    bool pack_failed;           /* the plan has a pack that cannot be used */
    bool has_task_pins;         /* some task or cgroup has a granted pin */
    struct cpuset vacated_cpus; /* where CPU-wide events have left counters since the last plan */
    uint64_t charged_at;
    uint64_t shift_ends_at; /* NEVER unless a shift is under way; see shift.h */
    uint64_t shift_cost;    /* the CPU time that ending the shift took */
    struct slice_times times;
    struct slice_timer timer;
};

/* Call this when the pool's counters or its outsiders have been measured. */
static inline void pool_note_change(struct pool *pool)
{
    saver_note_change(pool->context->backend->saver, &pool->saved, SAVED_POOL);
}

/* Returns NULL when out of memory. */
struct pool *pool_new(struct pool_context *context, const struct source *source,
                      enum pool_kind kind, const char *name);
void pool_free(struct pool *pool);

/* Every core PMU also answers to "core". */
bool pool_is_called(const struct pool *pool, const char *name);

/* Adds CPUs that have come online, and reads the rotation interval again. */
void pool_update_cpus(struct pool *pool);

/* Drops the plan. This must be called before a demand or the pool's capacity changes. */
void pool_invalidate(struct pool *pool);

/* Returns NULL when out of memory. The result is valid until the next pool_invalidate(). */
const struct pool_demand *pool_arbiter_input(struct pool *pool);

/* Returns the CPUs on which outsiders are known to have pinned something. */
struct cpuset pool_outside_cpus(const struct pool *pool);

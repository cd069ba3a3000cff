/* SPDX-License-Identifier: MIT */
/*
 * The counter layer owns the perf descriptors, the baselines and the estimates. A baseline is a
 * counter's total at the last read, which the next read subtracts. The layer opens and reads what
 * it is told to, and knows nothing of leases or of other users' events.
 *
 * An eventset is one lease's events on one PMU, or those of its events that need no counter. For
 * each event group on each CPU, a group_reader holds the lease's baseline, because other leases may
 * share the counter. eventset.c builds an eventset, eventset_open.c opens it, and eventset_read.c
 * reads it.
 */
#pragma once

#include "daemon/arbiter/demand.h"
#include "daemon/arbiter/estimate.h"
#include "daemon/base/list.h"
#include "daemon/counter/gaps.h"
#include "daemon/counter/shared_group.h"
#include "daemon/pmu/stored_cpus.h"

/* The state that all eventsets share. */
struct counter_context {
    struct backend *backend;
    struct budget *descriptors; /* the limit on the whole broker */
    struct shared_groups shared_groups;
    uint64_t epoch; /* numbers the rounds of reads, so that a shared group is read once in each */
};

/* How a pool is multiplexed, in nanoseconds. The pool keeps this up to date. */
struct slice_times {
    uint64_t rotation;      /* the kernel's perf_event_mux_interval_ms */
    double slice;           /* the broker's slice, before jitter */
    uint64_t next_slice_at; /* NEVER if the broker is not slicing */
    uint64_t stalled_time;  /* the total by which earlier slices overran */
};

struct eventset_spec {
    struct counter_context *context;
    struct budget *descriptors;  /* the quota of the lease's user */
    struct saved *saved;         /* the lease's record */
    struct gaps *gaps;           /* receives the gaps that reads find */
    struct target *target;       /* NULL unless the events are opened on tasks */
    const struct cgroup *cgroup; /* NULL unless the events are the kernel's cgroup events */
    struct sampler *sampler;     /* set at the grant, if `samples` is */
    /* Where the events are opened. The demand may have fewer CPUs. Both are stored sets. */
    const struct cpuset *cpus;
    bool samples, on_exec;
    bool by_cpu; /* a target's events are opened on each CPU */

    /* These describe the pool, and are zero for events that need no counter. */
    const struct slice_times *times;
    const struct encoding *probe_event;
    struct cpuset *vacated_cpus; /* see eventset_note_vacancy() */
    bool is_core, is_hybrid;
    bool by_open; /* the kernel assigns counters at open, as it does debug registers */
};

/* In event_group.events, this marks an event that has no row, such as a sideband dummy. */
#define EVENT_UNLISTED SIZE_MAX

/* One {} group of the lease, or one event outside braces. */
struct event_group {
    size_t n_events;
    struct encoding *encodings;
    size_t *events;      /* the position of each event in the lease's list */
    uint64_t on_counter; /* a bit for each event that takes a counter */
    uint64_t metrics;    /* a bit for each top-down metric event */
    /*
     * A placeholder stands for an event that this core type cannot count. It measures how long the
     * target ran here, which the event's row reports as lost. Placeholders come last.
     */
    bool is_placeholder;
    bool was_starved;            /* the group had no share at the last read */
    struct shared_group *shared; /* NULL for a group on tasks */
    struct bpf_slots *bpf_slots; /* set if the lease counts cgroups by BPF */
};

struct group_reader {
    struct group_counter *counter;
    struct group_reader_event {
        uint64_t baseline;
        struct estimate estimate;
    } * events;

    /* These are the counter's and the reference clock's values at the last read. */
    uint64_t enabled, running, stops, losses, clock;
    uint64_t enabled_at_check; /* `enabled` when the reference clock was last checked */
    uint64_t ahead;            /* the counter's lead over the clock, from being read after it */
    uint64_t pending;          /* the time since the counter could last be read */
    bool stale;                /* the values above could not be read, so they are out of date */
    bool was_wanted;
    uint64_t stalls_seen; /* eventset_stalled_time() at the last read */
    double owed;          /* the running time by which the group is behind its minimum share */
    bool is_short;        /* `owed` is more than slicing explains */
    uint64_t idle;        /* how long the group has been enabled without running */
};

/* An eventset on one CPU or, with `cpu` at -1, on its target wherever that runs. */
struct eventset_cpu {
    int cpu;
    struct group_reader *readers;        /* by event group */
    struct group_counter *ref_clock;     /* a dummy event that times the task or cgroup here */
    struct group_counter *hotplug_clock; /* a CPU-wide dummy that stops if the CPU goes offline */
    struct group_counter *shifter;       /* a flexible dummy; see pool/shift.h */
    uint64_t hotplug_losses;
    bool is_own;         /* no other lease shares the counters */
    bool in_cgroup;      /* the counters are the kernel's cgroup events */
    bool has_left_bpf;   /* the lease has moved from BPF to the kernel's events on this CPU */
    uint64_t packed_for; /* a hash of the load that a cgroup's packs fit beside, or 0 */
    bool losing;         /* the events have lost time that the plan gave them */
    bool awaits_room;    /* the loss seems over, but the target has not run to prove it */
    bool is_new;         /* the CPU has come online, and the events have not yet run there */
    bool offline;        /* the events were closed with their CPU, and are not yet open again */
    /* eventset_cpu_check_clock() uses these to detect that a pinned reference clock has failed. */
    uint64_t backup_ahead, backup_seen, clock_seen, clock_stops;
    bool switched; /* at the last read, some events were read before the clock */
};

struct eventset {
    struct eventset_spec spec;
    struct demand demand;         /* has a group_demand for each event group */
    struct allocation allocation; /* from the pool's latest plan */

    struct event_group *groups;
    size_t n_groups;
    struct eventset_cpu *cpus; /* sorted by CPU; empty until the grant */
    size_t n_cpus;
    struct eventset_cpu *successors;    /* replace `cpus` when the lease moves away from BPF */
    struct group_counter *backup_clock; /* a flexible dummy that checks pinned reference clocks */
    struct shared_group *hotplug_clock;
    struct list bpf_link; /* in the lease's bpf_reader */

    bool counting; /* false while the lease is stopped */
    bool uses_bpf;
    bool is_open;
    bool awaits_exec;
    bool is_restored;     /* the last read was an earlier process's */
    bool switching;       /* the pool is now turning some of these counters on or off */
    bool met_pins;        /* since the last read, a task's pin could have displaced the events */
    bool was_denied;      /* the events were preempted or starved at the last read */
    bool exceeds_budget;  /* the target's cpuset has CPUs on which the demand does not fit */
    bool exceeded_budget; /* since the last read, the target may have left the demand's CPUs */
    bool rotated;         /* since the last read, the kernel has been left to rotate the events */
    double share;         /* the first group's share at the last read */
    uint64_t opened_at;
};

static inline bool eventset_has_pool(const struct eventset *set)
{
    return set->spec.times;
}

static inline void eventset_note_change(const struct eventset *set)
{
    saver_note_change(set->spec.context->backend->saver, set->spec.saved, SAVED_LEASE);
}

/*
 * Returns whether the events may be enabled on a CPU, or with -1 on their target. A task's events
 * rank below CPU-wide pins, so they stay enabled outside the demand's CPUs in case the cpuset
 * grows. The kernel has no such ranking for debug registers and branch filters.
 */
static inline bool eventset_may_run_on(const struct eventset *set, int cpu)
{
    if (cpu < 0)
        return !set->exceeds_budget;
    return cpuset_has(set->demand.cpus, cpu) ||
           (set->demand.on_task && !set->exceeds_budget && !set->spec.by_open &&
            !demand_branch_filter(&set->demand));
}

/* Visits the counter of each event group on each CPU. The loop's body must not use `break`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define eventset_each_counter(item, set)                                                           \
    for (size_t item##_cpu = 0; item##_cpu < (set)->n_cpus; item##_cpu++)                          \
        for (size_t item##_group = 0; item##_group < (set)->n_groups; item##_group++)              \
            for (struct group_counter *item =                                                      \
                     (set)->cpus[item##_cpu].readers[item##_group].counter;                        \
                 item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Adds an empty event group. Returns NULL when out of memory. */
struct event_group *eventset_add_group(struct eventset *set);

/* `load` is what the event needs of the pool. */
int eventset_add_event(struct eventset *set, size_t group, const struct encoding *encoding,
                       size_t event, const struct load *load);

/* Appends the events of group `from` to the earlier group `to`, and removes `from`. */
int eventset_merge_groups(struct eventset *set, size_t to, size_t from);
void event_group_move_to_front(struct event_group *group, size_t event);

/* Ends the building of the groups, and looks up the shared group of each CPU-wide one. */
int eventset_finish(struct eventset *set);

/* The eventset must be closed. */
void eventset_clear(struct eventset *set);

/* Returns whether other leases may read the same kernel groups. */
bool eventset_can_share(const struct eventset *set);

/* Returns NULL if the eventset is not on that CPU. */
struct eventset_cpu *eventset_find_cpu(const struct eventset *set, int cpu);

/* Returns how many counters the groups would fill on one CPU. */
unsigned eventset_counters(const struct eventset *set);

/* Returns the total time by which the pool's slices have overrun by more than jitter. */
uint64_t eventset_stalled_time(const struct eventset *set);
uint64_t slice_times_stalled(const struct slice_times *times, struct pmu *pmu);

/* Returns whether a delay is longer than both a slice and the scheduler's jitter. */
bool slice_times_exceeded_by(const struct slice_times *times, uint64_t time);

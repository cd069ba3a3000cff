/* SPDX-License-Identifier: MIT */
/*
 * A perf_group is one kernel group, with descriptors on one CPU or on each thread of a target. It
 * contains one event group, or a pack of several. A task's or a cgroup's pack has a dummy leader,
 * so that each event group can be disabled by itself.
 *
 * A group_counter has the running totals of one event group. The totals only grow, and they survive
 * when the kernel group is closed, reopened or packed differently. Each lease that reads them
 * subtracts the totals that it saw last.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/saver.h"
#include "daemon/base/table.h"
#include "daemon/pmu/backend.h"

struct bpf_slots;

struct group_counter {
    struct table_entry entry; /* used if leases share this counter */
    unsigned references;
    struct perf_group *perf_group;
    size_t offset; /* the position of the first event in the kernel group */

    bool wanted, wanted_pinned; /* the state that the next switch should bring about */
    bool on;
    bool events_enabled; /* behind a dummy leader, the events themselves are enabled */

    /* These are set while the BPF counter reads the events; see bpf_slots.h. */
    struct bpf_slots *bpf_slots;
    unsigned watchers;
    bool is_attached, is_started;

    uint64_t enabled, running;
    uint64_t stops;  /* grows whenever `enabled` may have stopped keeping time */
    uint64_t losses; /* grows when the CPU goes offline, or a count goes backwards */
    size_t n_events;
    struct group_counter_event {
        struct encoding encoding;
        uint32_t tag; /* identifies the event in its samples */
        uint64_t total;
    } events[];
};

struct perf_group_spec {
    struct backend *backend;
    struct budget *descriptors; /* pays for the group's descriptors */
    struct saved *owner;        /* the lease's record, or NULL if leases share the group */
    struct target *target;      /* NULL for a group on a CPU */
    struct sampler *sampler;
    const struct cgroup *cgroup; /* unless NULL, a group on a CPU counts only this cgroup */
    int cpu;
    bool pinned;
    bool on_exec;  /* enable_on_exec, until perf_group_note_exec() */
    bool by_open;  /* the kernel assigns counters at open, so only a close turns the group off */
    bool is_clock; /* only the leader is ever enabled */

    /* The group ends with `n_pads` copies of `pad`, which take counters and are never reported. */
    const struct encoding *pad;
    unsigned n_pads;
};

/* A kernel group's descriptors on one thread or CPU, with their last reading. */
struct group_fds {
    pid_t task;
    uint64_t enabled, running;
    struct group_fds_event {
        int handle;
        uint64_t value;
    } * events;
};

struct perf_group {
    struct perf_group_spec spec;
    struct saved saved; /* used only if the group has no owner */
    struct group_counter **counters;
    size_t n_counters;
    size_t width; /* the number of events, dummies included */
    bool has_dummy;

    bool is_open, leader_on;
    struct group_fds *fds;
    size_t n_fds;

    uint64_t packed_in;    /* the epoch of the last plan that wanted this CPU-wide pack */
    uint64_t started_in;   /* the epoch of the plan that opened the pack */
    uint64_t epoch;        /* the epoch of the last read */
    uint64_t read_at;      /* when a CPU-wide group was last known to keep time */
    bool unreadable;       /* the last read failed, as for a pin that has lost its counter */
    bool has_stale_counts; /* the group is off, and holds counts that could not be read */
    bool is_offline;       /* the group was closed because its CPU went offline */
    bool was_reopened;     /* so the open may have missed the exec that `on_exec` waits for */
    bool is_shifting;      /* see perf_group_start_shift() */
    bool was_attached;     /* a BPF map has held the events, and keeps them after a close */
    int error;             /* the last open's errno; -ESTALE if the cgroup has been removed */
};

static inline bool perf_group_is_wanted(const struct perf_group *group)
{
    for (size_t c = 0; c < group->n_counters; c++)
        if (group->counters[c]->wanted)
            return true;
    return false;
}

static inline bool perf_group_is_pack(const struct perf_group *group)
{
    return group->n_counters > 1 || group->spec.n_pads;
}

static inline void perf_group_note_change(struct perf_group *group)
{
    struct saved *owner = group->spec.owner;

    saver_note_change(group->spec.backend->saver, owner ? owner : &group->saved, SAVED_GROUP);
}

/* Call this before any of the group's events is enabled or disabled. */
static inline void perf_group_note_switch(struct perf_group *group)
{
    perf_group_note_change(group);
    if (group->n_fds)
        saver_mark(group->spec.backend->saver, MARK_SWITCHED, (uint64_t)group->fds->events->handle);
}

/* SPDX-License-Identifier: MIT */
/*
 * Kernel groups, and the running totals that outlast them.
 *
 * A member is one group of events on one CPU or target. Its totals only grow, and each lease that
 * draws on it keeps a baseline of its own. A kernel group carries one member, or several behind a
 * dummy leader so that any of them can be off; it has a copy on each thread of a target. It can be
 * closed and opened again, or its members regrouped, with no harm to their totals.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/table.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"

struct member {
    struct table_entry entry; /* if it is shared */
    unsigned references;
    struct kgroup *group;
    size_t offset; /* of its first event in the group */

    bool wanted, wanted_pinned;
    bool on;
    bool armed; /* behind a dummy leader: its own events are enabled */

    /* While it feeds the meter; see wiring.h. */
    struct wiring *wiring;
    unsigned watchers;
    bool is_plugged, is_live;

    uint64_t enabled, running;
    uint64_t breaks; /* grows whenever `enabled` may have stopped keeping time */
    uint64_t deaths; /* grows when its CPU goes offline */
    size_t n_events;
    struct member_event {
        struct encoding encoding;
        uint32_t tag; /* for its samples */
        uint64_t total;
    } events[];
};

struct kgroup_spec {
    struct pmu *pmu;
    struct tasks *tasks;
    /* A user's own gives -EDQUOT when it is spent, any other -EMFILE. */
    struct budget *descriptors;
    struct target *target; /* NULL for a group on a CPU */
    struct cgroups *cgroups;
    struct sampler *sampler;
    const struct cgroup *cgroup; /* on a CPU: counts only this cgroup, unless it is NULL */
    int cpu;
    bool pinned;
    bool on_exec;  /* until kgroup_note_exec() */
    bool by_open;  /* its counters are taken at open, so it is closed whenever it is off */
    bool is_clock; /* only the leader is ever enabled */
};

struct kgroup {
    struct kgroup_spec spec;
    struct member **members;
    size_t n_members;
    size_t width; /* events, with any dummy before or after the members' */
    bool has_dummy;

    bool is_open, leader_on;
    struct copy *copies;
    size_t n_copies;

    uint64_t epoch;   /* of its last read */
    uint64_t read_at; /* CPU-wide: when it was last known to be keeping time */
    bool unreadable;  /* at its last read: a pin without its counter */
    bool has_residue; /* it is off, with counts in it that nobody could be given */
    bool dead;        /* closed because its CPU went offline */
    bool was_plugged; /* so the kernel may keep its events for a while after they are closed */
    int error;        /* of its last open; -ESTALE if its cgroup has been removed */
};

struct member *member_new(const struct encoding *encodings, size_t n);

/* Also frees its kernel group if that leaves it empty, and otherwise closes it. Accepts NULL. */
void member_free(struct member *member);

/* Moves the members into a new, closed group. */
int kgroup_form(const struct kgroup_spec *spec, struct member *const *members, size_t n);

/* Opens it on its CPU or on more tasks, with the wanted members on. A failure closes all of it. */
int kgroup_open(struct kgroup *group, const pid_t *tasks, size_t n);

/* Drops whatever has been counted since the last read. */
void kgroup_close(struct kgroup *group);
void kgroup_close_on(struct kgroup *group, pid_t task);

/* Closes it because its CPU has gone offline. */
void kgroup_bury(struct kgroup *group);

/* Brings the members' totals up to date, unless that was done in this `epoch`. */
void kgroup_read(struct kgroup *group, uint64_t epoch);

/* The two halves of a switch: first make room everywhere, then fill it. */
void kgroup_lower(struct kgroup *group, uint64_t epoch);
void kgroup_raise(struct kgroup *group);

/* A CPU-wide group becomes pinned or flexible. With `overlap`, no time is missed. */
void kgroup_repin(struct kgroup *group, bool pinned, bool overlap);

/* Enables again whatever should be on: a pin that lost its counter in a child, say. */
void kgroup_revive(struct kgroup *group);

void kgroup_note_exec(struct kgroup *group);

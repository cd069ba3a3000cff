/* SPDX-License-Identifier: MIT */
/*
 * Reads an eventset, updates its estimates, and detects lost time.
 *
 * The kernel's own times do not always show a loss: time_enabled and time_running both stop when an
 * event is disabled, or when a pin fails in a child. So elapsed time comes from a reference clock.
 * On a task or cgroup that is a dummy event. On a CPU it is the wall clock.
 *
 * A running target moves on between two reads. The first read, which gives the baseline for the
 * others, takes the events before the clock. Every later read takes the clock first. An event that
 * missed nothing can then only be ahead of the clock, so any time that it is behind is a real loss.
 */
#pragma once

#include "daemon/counter/eventset.h"

/* What a read has found, apart from counts. */
struct read_result {
    struct cpuset suspect_cpus; /* outsiders may have taken counters on these */
    bool cpu_was_offline;       /* a CPU that was thought to be online has been offline */
    bool crowded;               /* a pack was enabled, and got no counters */
    bool is_unreadable;         /* a pinned group has lost its counters */
    bool health_changed;        /* some CPU has started or stopped losing time */
    bool awaits_room;           /* see eventset_confirm_room() */
};

/* Updates the estimates. Whatever was counted while the lease was stopped is dropped. */
struct read_result eventset_read(struct eventset *set, uint64_t epoch);

/* Ends a read, once the BPF counts that depend on the same plan have been read too. */
void eventset_end_read(struct eventset *set);

/*
 * Ends the loss of a sleeping target, which cannot show that its pins run again. The pool calls
 * this once the pins have room.
 */
void eventset_confirm_room(struct eventset *set);

/* A quick read skips the reference clock. It is for an eventset that the kernel rotates. */
bool eventset_can_read_quickly(const struct eventset *set);
struct read_result eventset_read_quickly(struct eventset *set, uint64_t epoch);

/* These drop what was counted since the last read, and count on from the current totals. */
void eventset_rebase(struct eventset *set);
void eventset_cpu_rebase(struct eventset *set, struct eventset_cpu *on_cpu, uint64_t epoch);

/* Does the same for the backup clock alone. The reference clocks must just have been read. */
void eventset_rebase_backup_clock(const struct eventset *set);

/* Records as lost the time for which groups have been unreadable. */
void eventset_write_off(struct eventset *set);
void eventset_zero(struct eventset *set);

/* The time that an event group has missed since its last read. */
struct shortfall {
    uint64_t missing;
    uint64_t displaced;    /* the part of `missing` in which the group was enabled */
    uint64_t *stalls_seen; /* the caller's last value of eventset_stalled_time() */
};

/* Divides a group's missing time into what scaling can make up for and what is lost. */
struct window eventset_window(const struct eventset *set, size_t group,
                              const struct group_counter *counter, uint64_t running,
                              struct shortfall shortfall);

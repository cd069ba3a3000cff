/* SPDX-License-Identifier: MIT */
/* Opens and closes an eventset's kernel groups and clocks. */
#pragma once

#include "daemon/counter/eventset.h"

/* Creates the counters for every CPU. The next switch opens those of a CPU-wide eventset. */
int eventset_prepare(struct eventset *set);

/* Undoes eventset_prepare(), and closes every descriptor. */
void eventset_close(struct eventset *set);

/* Returns the spec of the eventset's kernel groups on one CPU. */
struct perf_group_spec eventset_group_spec(const struct eventset *set, int cpu);

/* A cgroup's clocks stop whenever it is idle, so only a CPU-wide clock can detect hotplug. */
int eventset_cpu_add_hotplug_clock(struct eventset *set, struct eventset_cpu *on_cpu);

/* These prepare and release the counters of one CPU. */
int eventset_cpu_prepare(struct eventset *set, struct eventset_cpu *on_cpu);
void eventset_cpu_release(struct eventset *set, struct eventset_cpu *on_cpu);

/* Adds a CPU that has come online to a CPU-wide eventset. Returns NULL when out of memory. */
struct eventset_cpu *eventset_add_cpu(struct eventset *set, int cpu);

/* Puts one CPU's counters into kernel groups. `pack_of` numbers the pack of each event group. */
int eventset_cpu_form_groups(const struct eventset *set, const struct eventset_cpu *on_cpu,
                             const size_t *pack_of);

/*
 * Puts CPU-wide counters, which other eventsets may own, into one kernel group. Does nothing if
 * they already form that group.
 */
int eventset_form_pack(const struct eventset *set, int cpu, struct group_counter *const *counters,
                       size_t n, const struct encoding *pad, unsigned n_pads);

/* Creates the clocks of an eventset that counts tasks on a PMU. */
int eventset_add_clocks(struct eventset *set);

/* These open the events or the clocks on one more task, and close both again. */
int eventset_open_events(struct eventset *set, pid_t task);
int eventset_open_clocks(struct eventset *set, pid_t task);
void eventset_close_on(const struct eventset *set, pid_t task);

/* Returns how many of its user's descriptors the eventset keeps even while its events are off. */
size_t eventset_lasting_descriptors(const struct eventset *set);

/* Opens the disabled `shifter` of a CPU-wide or cgroup eventset, unless it is open. */
int eventset_cpu_open_shifter(const struct eventset *set, struct eventset_cpu *on_cpu);

/* Opens a cgroup's clocks on one CPU, unless they are open. */
void eventset_cpu_start_clocks(const struct eventset_cpu *on_cpu);

/* Returns whether the backup clock should be on, given the counters that are now wanted. */
bool eventset_needs_backup_clock(const struct eventset *set);

/* Notices if the exec that enables the events has happened. */
void eventset_check_exec(struct eventset *set);

/*
 * Call this before stopping `counter`. If a pinned or constrained event leaves, its CPU is added to
 * `spec.vacated_cpus`, where the kernel must be made to assign the counters again.
 */
void eventset_note_vacancy(const struct eventset *set, const struct group_counter *counter);

/* Closes the groups on a CPU that has been offline. */
void eventset_cpu_close_offline(const struct eventset *set, struct eventset_cpu *on_cpu);

/* Closes the groups on all offline CPUs. A group that is off cannot detect that by itself. */
void eventset_drop_offline(struct eventset *set);

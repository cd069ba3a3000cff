/* SPDX-License-Identifier: MIT */
/* Forms, opens, reads and closes kernel groups. */
#pragma once

#include "daemon/counter/group_counter.h"

struct group_counter *group_counter_new(const struct encoding *encodings, size_t n);

/* Closes the counter's kernel group, and frees the group if it is now empty. Accepts NULL. */
void group_counter_free(struct group_counter *counter);
void group_counter_set_on(struct group_counter *counter, bool on);

/* Moves the counters into a new kernel group, which is not yet open. */
int perf_group_form(const struct perf_group_spec *spec, struct group_counter *const *counters,
                    size_t n);

/* Opens the group on its CPU or on more tasks. A failure closes the whole group. */
int perf_group_open(struct perf_group *group, const pid_t *tasks, size_t n);

/* These drop whatever has been counted since the last read. */
void perf_group_close(struct perf_group *group);
void perf_group_close_on(struct perf_group *group, pid_t task);
void perf_group_close_offline(struct perf_group *group);

/* Updates the totals of a group that is on, at most once in each nonzero `epoch`. */
void perf_group_read(struct perf_group *group, uint64_t epoch);

/* Reads the group even if it is off. */
void perf_group_read_all(struct perf_group *group);

/* SPDX-License-Identifier: MIT */
/* Opens, reads and closes a kernel group on one thread or CPU. */
#pragma once

#include "daemon/counter/group_counter.h"

/*
 * `task` is -1 for a CPU-wide group. `leader_flags` are added to the leader's own. Fails with
 * -EDQUOT if the user's descriptors are spent, and -EMFILE if the broker's are.
 */
int group_fds_open(const struct perf_group *group, struct group_fds *fds, pid_t task,
                   unsigned leader_flags);
void group_fds_close(const struct perf_group *group, struct group_fds *fds, size_t n_open);

/* Takes a reading. With `credit`, adds what is new to the totals of the counters that are on. */
int group_fds_read(const struct perf_group *group, struct group_fds *fds, bool credit);

/* Sets the filter with this key on an event that is not yet counting. */
int backend_set_filter(struct backend *backend, int handle, uint64_t key);

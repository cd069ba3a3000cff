/* SPDX-License-Identifier: MIT */
/*
 * The simulated cgroup v2 hierarchy. A cgroup is known by its id, which is never reused. The id
 * also serves as the descriptor of the cgroup's directory, wherever the backend takes one.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/encoding.h"

struct sim;

enum {
    SIM_ROOT_CGROUP = 1,
};

/* `path` is absolute, as in "/a/b". Returns the new id, or mkdir's negative errno. */
int sim_cgroup_create(struct sim *sim, const char *path, uid_t owner);

/* Returns -EBUSY, as rmdir does, while the cgroup has a task or a child. */
int sim_cgroup_remove(struct sim *sim, int id);

/* Returns the id of the cgroup at `path`, or -ENOENT. */
int sim_cgroup_find(const struct sim *sim, const char *path);

/* Moves the process of thread `task`, or the broker if `task` is 0. A fork inherits the cgroup. */
int sim_cgroup_move(struct sim *sim, int id, pid_t task);

/*
 * Writes cpuset.cpus. If this, or a move, takes away the CPU that a task runs on, the task sleeps.
 */
int sim_cgroup_set_cpus(struct sim *sim, int id, const char *list);

/* Lists up to `most` threads that are in the cgroup or below it, and returns how many it listed. */
size_t sim_cgroup_threads(const struct sim *sim, int id, pid_t *threads, size_t most);

/* The true count of an event so far on one CPU, in a cgroup (even after its removal) and below. */
uint64_t sim_cgroup_truth(const struct sim *sim, int id, int cpu, const struct encoding *event);

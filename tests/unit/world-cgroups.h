/* SPDX-License-Identifier: MIT */
/* The world's cgroups: a small tree that changes at random, and the requests that name it. */
#pragma once

#include "tests/unit/world.h"

void world_start_cgroups(struct world *world);

/* Creates or removes a cgroup, or moves a process. */
void world_step_cgroups(struct world *world);

/* Turns a client's request into one for a random cgroup or pattern. */
void world_choose_cgroups(struct world *world, struct world_client *client);

/* Returns the cgroup's id if the client's lease counts a cgroup at `path` now, and otherwise 0. */
int world_counted_cgroup(const struct world *world, const struct world_client *client,
                         unsigned path);

/* Whether the path `inner` is `outer` or lies below it. */
bool world_path_contains(unsigned outer, unsigned inner);

/* Now and then writes a cpuset, or lets the broker see the changes so far. */
void world_step_cpusets(struct world *world);

/* SPDX-License-Identifier: MIT */
/*
 * Reads the cpusets that confine tasks and cgroups, from cgroup v2 or from the cpuset controller's
 * v1 hierarchy. The kernel announces neither a new effective cpuset nor a task's move.
 */
#pragma once

#include "daemon/pmu/linux/hierarchy.h"

struct cpusets {
    struct hierarchy *v2; /* borrowed */
    struct hierarchy v1;
    bool v1_is_absent, v2_is_absent;
};

void cpusets_init(struct cpusets *cpusets, struct hierarchy *v2);
void cpusets_clear(struct cpusets *cpusets);

/* These implement cgroups_ops.cpuset_of_tasks and cpuset_of_base. */
int cpusets_add_tasks(struct cpusets *cpusets, const pid_t *tasks, size_t n, struct cpuset *cpus);
int cpusets_add_cgroup(struct cpusets *cpusets, const char *path, struct cpuset *cpus);

/* Gets a thread's cgroup in the v2 hierarchy. */
int task_find_cgroup(pid_t task, struct cgroup_path *path);

/* SPDX-License-Identifier: MIT */
/*
 * Finds a job's cgroups from where its processes are. The names differ between Slurm's versions and
 * settings, but the shape of the tree does not:
 *
 *     JOB/STEP/a          slurmstepd
 *     JOB/STEP/b/TASK     a task
 *
 * STEP is thus the nearest cgroup above both slurmstepd and one of its tasks.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "client/slurm/reason.h"

/* Each is a directory of the cgroup2 mount. */
struct job_cgroups {
    char job[PATH_MAX];
    char tasks[PATH_MAX]; /* all the step's tasks, without slurmstepd */
    char task[PATH_MAX];
};

/* Takes the text of /proc/PID/cgroup for slurmstepd and for a task. -EOPNOTSUPP: another shape. */
int job_cgroups_derive(struct job_cgroups *cgroups, const char *of_stepd, const char *of_task,
                       struct reason *reason);

/* The same for the calling slurmstepd. */
int job_cgroups_find(struct job_cgroups *cgroups, pid_t task, struct reason *reason);

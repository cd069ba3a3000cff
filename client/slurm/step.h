/* SPDX-License-Identifier: MIT */
/* What slurmstepd does for one step of a job on this node. */
#pragma once

#include <stdbool.h>

#include "client/slurm/job_cgroups.h"
#include "client/slurm/job_leases.h"
#include "client/slurm/pmuctl.h"
#include "proto/cpuset.h"

struct step {
    struct site_options site;
    struct job_options options;
    struct job_leases leases;
    struct job_user user;
    uint32_t id;
    bool spans_job; /* the batch script, or salloc's interactive step */
    char *cores;    /* as for job_cpus_find() */

    /* step_start() sets these. */
    struct job_cgroups cgroups;
    struct cpuset held; /* the CPUs of the hold that the step asked for */
    bool counts;        /* the step has a lease for --pmu-stat */
    struct reason site_reason;
};

bool step_has_requests(const struct step *step);

/*
 * Labels the job's cgroup, and takes the leases that the job does not have yet. `task` is one of
 * the step's tasks, which must not have started. An error means that the user's request failed. If
 * only the site's count failed, `site_reason` says why.
 */
int step_start(struct step *step, pid_t task, struct reason *reason);

/* Ends the step's lease for --pmu-stat. The caller frees `*table`, which has the totals. */
int step_collect(struct step *step, char **table, struct reason *reason);

/* SPDX-License-Identifier: MIT */
/*
 * A job's leases on this node. Each is detached, ends with its cgroup, and is found again by its
 * label, such as "slurm-12-hold". Only the job's user and root can have made a lease of the job.
 */
#pragma once

#include <stdbool.h>

#include "client/slurm/options.h"
#include "pmuclient.h"

struct job_leases {
    struct pmuc_conn *conn; /* root's */
    uint32_t job;
    uid_t uid;
};

struct job_label {
    char text[64];
};

struct job_lease {
    uint64_t id; /* 0 if there is none */
    bool is_live;
    struct job_label label;
    const char *name; /* the end of `label`, as given to job_leases_label() */
};

struct job_label job_leases_label(const struct job_leases *leases, const char *name);

/*
 * Finds the newest lease of `uid` on the directory `cgroup` whose name starts with `prefix`. A job
 * has several cgroups here if the machine runs several slurmds.
 */
int job_leases_find(const struct job_leases *leases, uid_t uid, const char *cgroup,
                    const char *prefix, struct job_lease *found, struct reason *reason);

/*
 * Releases the leases of a job that is over, so that their totals go to the history. Some may still
 * be live, because Slurm leaves the cgroups of a slurmstepd that was killed.
 */
void job_leases_end(const struct job_leases *leases);

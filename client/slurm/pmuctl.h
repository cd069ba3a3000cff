/* SPDX-License-Identifier: MIT */
/*
 * Runs pmuctl from slurmstepd, with no shell. For a user's request it runs with that user's ids and
 * in the cgroup of their task, so the broker applies the same rules and quotas as to the job
 * itself.
 *
 * pmuctl then also has the group to which etc/slurm/slurm-plugin.conf allows `any-cgroup`. That is
 * its real gid too, so the kernel does not let the user trace it and name another cgroup.
 */
#pragma once

#include <sys/types.h>

#include "client/slurm/options.h"

struct job_user {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int n_groups;
    const char *cgroup; /* a directory */
};

struct pmuctl_call {
    const struct site_options *site;
    const struct job_user *user; /* NULL to stay root */
    int timeout_ms;
    const char *const *argv; /* ends with NULL */
};

/*
 * Unless `output` is NULL, `*output` gets what pmuctl wrote to stdout and stderr, and the caller
 * frees it. If pmuctl fails, `reason` has that text instead.
 */
int pmuctl_run(const struct pmuctl_call *call, char **output, struct reason *reason);

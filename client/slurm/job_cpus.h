/* SPDX-License-Identifier: MIT */
/* The CPUs that Slurm has given a job on this node. */
#pragma once

#include "client/slurm/reason.h"
#include "proto/cpuset.h"

/* `cores` is S_JOB_ALLOC_CORES, which numbers cores as Slurm does, and not as the kernel does. */
int job_cpus_find(struct cpuset *cpus, const char *job_cgroup, char *cores, struct reason *reason);

/* Keeps the calling task on those CPUs, and within the affinity that Slurm has given it. */
int job_cpus_bind(const struct cpuset *cpus, struct reason *reason);

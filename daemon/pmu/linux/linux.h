/* SPDX-License-Identifier: MIT */
/*
 * The backend for the running kernel. pmu.c, sampler.c, tasks.c, cgroups.c and tracer.c each
 * implement one interface of daemon/pmu, and own its descriptors. The other files serve those.
 */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/linux/rotation_files.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/pmu/tracer.h"

int linux_pmu_new(struct pmu **pmu, struct errmsg *errmsg);

/* Without this call, the PMU neither reads nor sets the rotation interval. The pointer is kept. */
void linux_pmu_use_rotation_files(struct pmu *pmu, const struct rotation_files *files);

int linux_samplers_new(struct samplers **samplers, struct errmsg *errmsg);

/* Implements pmu_ops.open for an event that has a sampler. */
int sampler_open_event(const struct pmu_open *open);

/* `cpus` are the CPUs on which forks and execs may be watched. The pointer is kept. */
int linux_tasks_new(struct tasks **tasks, const struct cpuset *cpus, struct errmsg *errmsg);

/* The cgroup2 mount is not looked for until a lease needs it. */
int linux_cgroups_new(struct cgroups **cgroups, struct errmsg *errmsg);

/* The result has no state, and needs no freeing. */
struct tracers *linux_tracers(void);

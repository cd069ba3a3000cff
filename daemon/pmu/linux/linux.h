/* SPDX-License-Identifier: MIT */
/* The backend for the running kernel. */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/pmu/tracer.h"

int linux_pmu_new(struct pmu **pmu, struct errmsg *errmsg);
int linux_samplers_new(struct samplers **samplers, struct errmsg *errmsg);

/* `cpus` are those on which it may watch for forks and execs; it keeps the pointer. */
int linux_tasks_new(struct tasks **tasks, const struct cpuset *cpus, struct errmsg *errmsg);

/* Looks for the hierarchy only when it is first needed. */
int linux_cgroups_new(struct cgroups **cgroups, struct errmsg *errmsg);

/* They have no state, and need no freeing. */
struct tracers *linux_tracers(void);

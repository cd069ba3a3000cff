/* SPDX-License-Identifier: MIT */
/*
 * The backend for the running kernel. pmu.c, sampler.c, tasks.c, cgroups.c and tracer.c each
 * implement one interface of daemon/pmu, and own its descriptors. The other files serve those.
 */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/linux/rotation_files.h"
#include "daemon/pmu/linux/target.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/pmu/tracer.h"

int linux_pmu_new(struct pmu **pmu, struct errmsg *errmsg);

/* Without this call, the PMU neither reads nor sets the rotation interval. The pointer is kept. */
void linux_pmu_use_rotation_files(struct pmu *pmu, const struct rotation_files *files);

/* Has a task event that is asked for soon opened on the event loop, though the open may be slow. */
void linux_pmu_skip_first_warm_up(struct pmu *pmu);

int linux_samplers_new(struct samplers **samplers, struct errmsg *errmsg);

/* Returns a sampler that has room for its rings and none open, or NULL. */
struct sampler *linux_sampler_new(struct samplers *samplers, const struct sampler_spec *spec);

/* Implements pmu_ops.open for an event that has a sampler. */
int sampler_open_event(const struct pmu_open *open);

/* `cpus` are the CPUs on which forks and execs may be watched. The pointer is kept. */
int linux_tasks_new(struct tasks **tasks, const struct cpuset *cpus, struct errmsg *errmsg);

/* These rebuild a target that an earlier process opened. The caller fills it in between them. */
struct linux_target *linux_target_new(const struct target_spec *spec);
int linux_target_resume(struct linux_tasks *tasks, struct linux_target *self);

/* The cgroup2 mount is not looked for until a lease needs it. */
int linux_cgroups_new(struct cgroups **cgroups, struct errmsg *errmsg);

/*
 * Opens a set that an earlier process had, on the base `path` with this `id`. The caller then
 * passes each cgroup that it knew to linux_cgroups_find_again(), which returns NULL when out of
 * memory. next_change() reports the cgroups that have come or gone meanwhile.
 */
int linux_cgroups_reopen(struct cgroups *cgroups, const struct cgroup_set_spec *spec,
                         const char *path, uint64_t id, struct cgroup_set **cgroup_set);
struct cgroup *linux_cgroups_find_again(struct cgroup_set *cgroup_set, const struct cgroup *known);

/* These return the descriptors on which the kernel announces changes, or a negative number. */
int linux_cgroups_inotify(struct cgroups *cgroups);
int linux_pmu_uevents(struct pmu *pmu);

/* The result has no state, and needs no freeing. */
struct tracers *linux_tracers(void);

/* SPDX-License-Identifier: MIT */
/* Finds the CPUs and the task that a lease counts. */
#pragma once

#include "daemon/lease/lease.h"

int lease_choose_cpus(struct lease *lease, struct errmsg *errmsg);

/* Returns those of `cpus` on which the lease should be counting but is not. */
struct cpuset lease_missing_among(const struct lease *lease, struct cpuset cpus);

/* Returns whether there is a usable CPU on which the lease should be counting but is not. */
bool lease_lacks_a_cpu(const struct lease *lease);

/* Returns whether the lease is a hold, or has an event that needs a counter. */
bool lease_may_use_pool(const struct lease *lease);

/* `pidfd` is borrowed, or -1. */
int lease_find_target(struct lease *lease, int pidfd, struct errmsg *errmsg);

/* These check that the owner could ask for a process or the target now, without `any-task`. */
int lease_check_process(const struct lease *lease, pid_t pid, struct errmsg *errmsg);
int lease_recheck_target(const struct lease *lease, struct errmsg *errmsg);

/* Refuses events that the target's children could not inherit. */
int lease_check_inheritance(const struct lease *lease, struct errmsg *errmsg);

/* Returns whether the target is the lease's owner, whose exit the server already watches for. */
bool lease_ends_with_target(const struct lease *lease);

/* Returns whether events are opened again after the grant, on the tasks that are then alive. */
bool lease_needs_live_tasks(const struct lease *lease);

/* Returns a spec that names no task, and accepts only tasks that the owner could ptrace. */
struct target_spec lease_ptrace_spec(const struct lease *lease);

/* Returns the target's thread or process, as the broker numbers it. */
static inline pid_t lease_target_id(const struct lease *lease)
{
    return lease->target->task ? lease->target->task : lease->target->pid;
}

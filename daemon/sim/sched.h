/* SPDX-License-Identifier: MIT */
/*
 * Schedules event groups onto counters as the kernel does. The order of priority is CPU pinned,
 * task pinned, CPU flexible, task flexible. A change reschedules only its own priority and the
 * lower ones. A counter that becomes free stays unused until the next such change or rotation.
 */
#pragma once

#include "daemon/sim/state.h"

/* Brings a group's counts and times up to date. Call it before any member changes state. */
void sim_group_update(const struct sim *sim, struct sim_event *leader);

/* Updates a group and takes it off the PMU. The group stays enabled. */
void sim_group_stop(const struct sim *sim, struct sim_event *leader);

/* Takes one event off the PMU. The caller must have updated its group. */
void sim_event_stop(struct sim_event *event);

/*
 * Whether the group's context is on a CPU now, whose number, core type and cgroup suit the group.
 */
bool sim_group_can_run(const struct sim_event *leader);

/* Reschedules what the kernel would after this group, or a member of it, has been enabled. */
void sim_group_resched(struct sim *sim, struct sim_event *leader);

/* Takes every group off the PMU, and schedules them all again. */
void sched_reschedule(struct sim *sim, struct sched *sched);

/* The two halves of a context switch. The CPU must be idle before sched_task_in(). */
void sched_task_out(const struct sim *sim, struct sched *sched);
void sched_task_in(struct sim *sim, struct sched *sched, struct sim_task *task);

/*
 * Hands the CPU to another cgroup, like perf_cgroup_switch(). If the PMU has cgroup events, all its
 * CPU-wide groups are rescheduled. A running task's own events keep their counters meanwhile, so
 * they can keep a cgroup's pinned group off the PMU when that task is moved to the cgroup.
 */
void sched_set_cgroup(struct sim *sim, struct sched *sched, struct sim_cgroup *cgroup);

/* Handles a tick of the rotation timer, and stops the timer if every flexible group fits. */
void sched_rotate(struct sim *sim, struct sched *sched);

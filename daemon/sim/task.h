/* SPDX-License-Identifier: MIT */
/* Simulated threads and processes. A new task sleeps until sim_run(). No pid is ever reused. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "daemon/base/encoding.h"
#include "daemon/sim/phase.h"

struct sim;

/*
 * Forks from thread `parent`, or from init if `parent` is 0. The child's gid equals its uid. Both
 * functions return a pid, or a negative errno, as when the new task cannot inherit an event.
 */
pid_t sim_fork(struct sim *sim, pid_t parent, uid_t uid);
pid_t sim_start_thread(struct sim *sim, pid_t creator);

/* An exec of a setuid program detaches the task's events, as on Linux. */
void sim_exec(struct sim *sim, pid_t task, bool setuid);

/* Ends one thread. When a process's last thread exits, init adopts its children. */
void sim_exit(struct sim *sim, pid_t task);

/* Frees what is kept of an exited process. No target may refer to it any more. */
void sim_forget(struct sim *sim, pid_t pid);

/*
 * Runs a task on `cpu`, whose previous task goes to sleep. A `cpu` of -1, or one outside the task's
 * cpuset, puts `task` to sleep.
 */
void sim_run(struct sim *sim, pid_t task, int cpu);

/* Returns whether `cpu` is online and in the task's cpuset. */
bool sim_may_run(const struct sim *sim, pid_t task, int cpu);

/* Copies `phases`, which the task repeats in a loop. Without phases, its intensity is 1. */
int sim_set_workload(struct sim *sim, pid_t task, const struct sim_phase *phases, size_t n);

/* The true count of an event so far, in a thread (even after its exit) or on a CPU. */
uint64_t sim_task_truth(const struct sim *sim, pid_t task, const struct encoding *event);
uint64_t sim_cpu_truth(const struct sim *sim, int cpu, const struct encoding *event);

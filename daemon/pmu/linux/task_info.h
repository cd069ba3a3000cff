/* SPDX-License-Identifier: MIT */
/*
 * Answers questions about one task from /proc: who may trace it, and what ids a client sees for it.
 *
 * /proc gives a task's id in each of its nested pid namespaces. But it identifies a namespace only
 * to those who may trace the task, and the broker may not. So namespaces are compared by the tasks'
 * ancestors.
 */
#pragma once

#include "daemon/pmu/tasks.h"

/* Writes the message for an error that inspecting a target gave, and returns the client's errno. */
int task_explain_error(int error, struct errmsg *errmsg);

/* Returns -EACCES unless the user of `spec` could trace the task at `dir`. */
int task_check_access(const struct target_spec *spec, int dir, struct errmsg *errmsg);

int tasks_query(struct tasks *tasks, const struct task_query *query, struct task_info *info);
void tasks_find_pidns(struct tasks *tasks, pid_t viewer, struct pidns *pidns);

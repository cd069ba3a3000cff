/* SPDX-License-Identifier: MIT */
/*
 * Attaches to a running process, one thread at a time.
 *
 * The kernel has no atomic attach. A new task inherits the events that its parent had at one
 * instant of the fork, and the fork's record is written at its end. So a record from before the
 * parent's first open means that the child has none of the events. A record from after the parent
 * was seen outside any fork means that it has them all. After any other record, the parent's events
 * are closed, which removes them from its descendants too, and are opened again.
 */
#pragma once

#include "daemon/pmu/linux/target.h"

int target_attach(struct tasks *tasks, struct target *target, pid_t *task, struct errmsg *errmsg);

/* Frees the state of an attach, if there is one. */
void target_end_attach(struct linux_target *self);

/* These serve begin_reopen() and end_reopen() of struct tasks_ops. */
int target_check_reopen(struct linux_target *self, struct errmsg *errmsg);
int target_end_reopen(struct tasks *tasks, struct target *target, struct errmsg *errmsg);

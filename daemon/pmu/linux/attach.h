/* SPDX-License-Identifier: MIT */
/*
 * Attaching to a running process, one thread at a time.
 *
 * The kernel has no atomic attach. A task that is born meanwhile inherits the events that its
 * creator had at one instant of the fork, and the record of that fork comes at its end. So a record
 * from before the creator's first open means none of the events, and one from after the creator was
 * seen outside any fork means all of them. After any other record the creator's events are closed,
 * which takes them from its descendants too, and opened again.
 */
#pragma once

#include "daemon/pmu/linux/target.h"

int target_attach(struct tasks *tasks, struct target *target, pid_t *task, struct errmsg *errmsg);

/* Frees what an attach has kept. */
void target_end_attach(struct linux_target *self);

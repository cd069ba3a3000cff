/* SPDX-License-Identifier: MIT */
/*
 * Watches a target until its last task has exited.
 *
 * An exit event is a dummy event on one of the target's threads, inherited like the real events. It
 * polls as hung up when that thread and all its descendants have exited, double-forked ones too,
 * and does so before waitpid can return. An event with no ring always polls as hung up, and only an
 * event that is bound to a CPU can be both inherited and mapped. So a target's exit events are
 * bound to an arbitrary CPU, and share one empty ring.
 */
#pragma once

#include "daemon/pmu/linux/target.h"

/* Polling starts when the target is opened, so that a queued request ends when its target does. */
int target_poll_pidfd(const struct linux_tasks *tasks, struct linux_target *self);

/*
 * Checks the exit event: with `on_exec`, the exec enables it together with the thread's other
 * events.
 */
bool target_has_execed(const struct linux_target *self);

/* An attach calls this before it opens a thread's events. */
int target_follow_thread(struct linux_tasks *tasks, struct linux_target *self, pid_t task,
                         struct errmsg *errmsg);

/*
 * An attach calls this last. Otherwise the target would seem to have ended if its first threads all
 * exited before the later ones had events.
 */
int target_poll_exit_events(struct linux_tasks *tasks, struct linux_target *self,
                            struct errmsg *errmsg);

/* These implement the operations of the same names in struct tasks_ops. */
int target_follow(struct tasks *tasks, struct target *target, struct errmsg *errmsg);
void target_unfollow(struct tasks *tasks, struct target *target);
uint32_t target_take_gaps(struct tasks *tasks, struct target *target);
struct target *tasks_next_gone(struct tasks *tasks);

/* SPDX-License-Identifier: MIT */
/* Implements tasks_ops on simulated tasks. */
#pragma once

#include "daemon/sim/state.h"

extern const struct tasks_ops sim_tasks_ops;

/* Adds a new task to each inheriting target that covers its parent. */
int sim_targets_inherit(struct sim_task *child, const struct sim_task *parent);

/* Removes a task from its targets, because it exits or (`is_detaching`) runs a setuid program. */
void sim_targets_drop_task(struct sim *sim, struct sim_task *task, bool is_detaching);

void sim_targets_note_exec(const struct sim_task *task);

/* Ends the targets that were waiting for `process`, whose last thread has exited. */
void sim_targets_notify_exit(struct sim *sim, struct sim_task *process);

/* Closes the targets that are still open when the simulator is freed. */
void sim_targets_close(struct sim *sim);

/*
 * Targets outlive a crash of the broker, which claims each again by its `opened`. A claimed target
 * that has ended is reported again. sim_targets_claim() returns NULL if there is no such target.
 */
void sim_targets_disown(struct sim *sim);
struct target *sim_targets_claim(struct sim *sim, uint64_t opened, bool is_followed);
void sim_targets_close_disowned(struct sim *sim);

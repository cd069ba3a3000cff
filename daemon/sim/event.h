/* SPDX-License-Identifier: MIT */
/* The life cycle of a simulated perf event: open, enable, read, inherit, exit and close. */
#pragma once

#include "daemon/sim/state.h"

/* `task` and `leader` replace the fields of `open` with those names. Either may be NULL. */
int sim_event_open(struct sim *sim, const struct pmu_open *open, struct sim_task *task,
                   struct sim_event *leader, struct sim_event **event);

/* These three also act on the event's inherited copies. */
void sim_event_close(struct sim *sim, struct sim_event *event);
void sim_event_enable(struct sim *sim, struct sim_event *event, bool on);
int sim_event_read(const struct sim *sim, struct sim_event *leader, struct pmu_reading *reading);

/* Copies the parent's inheritable groups at a fork. An error makes the fork fail. */
int sim_context_inherit(struct sim *sim, struct context *child, struct context *parent);

/* Enables the events that have enable_on_exec. Returns true if the task must be rescheduled. */
bool sim_context_exec(const struct sim *sim, struct context *context);

/* Detaches all events from a task that exits or runs a setuid program. */
void sim_context_exit(struct sim *sim, struct context *context);

/* Stops an offline CPU's events for good and breaks up their groups, as the kernel does. */
void sim_context_go_offline(const struct sim *sim, struct context *context);

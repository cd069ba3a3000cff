/* SPDX-License-Identifier: MIT */
/* Keeps the standing leases, which the configuration names and the broker itself owns. */
#pragma once

#include "daemon/broker/state.h"

/* Sets up the client that owns them. */
void standing_init(struct broker *broker);

/* Keeps the leases that the settings still have unchanged, and ends or starts the rest. */
void standing_follow_settings(struct broker *broker);

/* Requests again the standing leases that were refused, for example because a CPU was offline. */
void standing_start_missing(struct broker *broker);

/* Restarts the leases whose events a new PMU has changed, or that were waiting for its driver. */
void standing_follow_drivers(struct broker *broker);

/* Finds the standing lease of that name, if `reader` may read it. */
int standing_find(struct broker *broker, const struct identity *reader, const char *name,
                  struct lease **lease, struct errmsg *errmsg);

/* Releases the leases with per-CPU rows if a new CPU is online, so that they start again. */
void standing_follow_cpus(struct broker *broker);

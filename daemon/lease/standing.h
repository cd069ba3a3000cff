/* SPDX-License-Identifier: MIT */
/* Standing leases: those that the configuration names, and that the broker itself owns. */
#pragma once

#include "daemon/lease/lease.h"

/* Makes `broker->keeper` their owner. */
void standing_init(struct broker *broker);

/* Leaves alone those that the settings still have unchanged, and ends and starts the rest. */
void standing_follow_settings(struct broker *broker);

/* Asks again for those that were refused, as for a CPU that was offline. */
void standing_start_missing(struct broker *broker);

/* Starts afresh those whose events a new PMU has changed, or that were waiting for one. */
void standing_follow_drivers(struct broker *broker);

/* The one of that name, if `reader` may read it. */
int standing_find(struct broker *broker, const struct identity *reader, const char *name,
                  struct lease **lease, struct errmsg *errmsg);

/* Starts afresh those with a row for each CPU, if a CPU that has none has come online. */
void standing_follow_cpus(struct broker *broker);

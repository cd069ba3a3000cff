/* SPDX-License-Identifier: MIT */
/* Writes the message for an event or PMU name that matched nothing. */
#pragma once

#include "daemon/events/catalog.h"

/* These return -ENXIO if a PMU's driver or perf's tables could make the name valid, and else
 * -ENOENT. */
int unknown_explain_event(const char *name, const struct catalog *catalog, struct errmsg *errmsg);
int unknown_explain_pmu(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* If the name may be in tables that the broker lacks, this appends why and returns true. */
bool unknown_blame_tables(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

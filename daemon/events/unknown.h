/* SPDX-License-Identifier: MIT */
/* Writes the message for an event or PMU name that matched nothing. */
#pragma once

#include "daemon/events/catalog.h"

/* These return -ENXIO if loading a PMU's driver could make the name valid, and else -ENOENT. */
int unknown_explain_event(const char *name, const struct catalog *catalog, struct errmsg *errmsg);
int unknown_explain_pmu(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* What to tell someone whose name for an event or a PMU matched nothing. */
#pragma once

#include "daemon/events/catalog.h"

void unknown_explain_event(const char *name, const struct catalog *catalog, struct errmsg *errmsg);
void unknown_explain_pmu(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* Whether a name that is unknown now may come with a PMU's driver. */
bool unknown_may_appear(const char *name);

/* The same for a PMU. A misspelling of one that is built into the kernel never will. */
bool unknown_pmu_may_appear(const char *name, const struct catalog *catalog);

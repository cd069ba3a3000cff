/* SPDX-License-Identifier: MIT */
/* Writes the message for an event or PMU name that matched nothing. */
#pragma once

#include "daemon/events/catalog.h"

void unknown_explain_event(const char *name, const struct catalog *catalog, struct errmsg *errmsg);
void unknown_explain_pmu(const char *name, const struct catalog *catalog, struct errmsg *errmsg);

/* Returns whether loading a PMU's driver could make this unknown event name valid. */
bool unknown_may_appear(const char *name);

/* Returns the same for a PMU's name. A near miss of a built-in PMU is taken to be a typo. */
bool unknown_pmu_may_appear(const char *name, const struct catalog *catalog);

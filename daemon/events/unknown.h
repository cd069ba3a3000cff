/* SPDX-License-Identifier: MIT */
/* What to tell someone whose name for an event or a PMU matched nothing. */
#pragma once

#include "daemon/base/fault.h"
#include "daemon/events/catalog.h"

void unknown_explain_event(const char *name, const struct catalog *catalog, struct fault *fault);
void unknown_explain_pmu(const char *name, const struct catalog *catalog, struct fault *fault);

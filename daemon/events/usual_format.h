/* SPDX-License-Identifier: MIT */
/* The formats that sysfs would give, for encoding the events of a PMU that this machine lacks. */
#pragma once

#include "daemon/events/source.h"

/* Returns a stand-in for the core PMU of this CPU's vendor, or NULL if the vendor is unknown. */
const struct source *usual_core_format(const char *cpuid);

/* This has only the fields that all uncore PMUs put in the same place. */
extern const struct source usual_uncore_format;

/* SPDX-License-Identifier: MIT */
/* Implements samplers_ops: opens a sampler's rings, and the events that write to them. */
#pragma once

#include "daemon/pmu/pmu.h"

/* Implements pmu_ops.open for an event that has a sampler. */
int sampler_open_event(const struct pmu_open *open);

/* SPDX-License-Identifier: MIT */
/* Implements pmu_ops on the simulated machine. validate() and probe() open events, as on Linux. */
#pragma once

#include "daemon/pmu/pmu.h"

extern const struct pmu_ops sim_pmu_ops;

/* SPDX-License-Identifier: MIT */
/* A simulated machine for real clients: its time follows the clock, and real threads run on it. */
#pragma once

#include "daemon/sim/sim.h"

/* The catalog belongs to the PMU, and goes with its `free` operation. */
int live_pmu_new(struct pmu **pmu, struct catalog **catalog, const char *machine,
                 struct errmsg *errmsg);

/* They belong to `pmu`, so their `free` operation does nothing. */
struct samplers *live_samplers(struct pmu *pmu);

/* They belong to the PMU too. */
struct tracers *live_tracers(struct pmu *pmu);

/* SPDX-License-Identifier: MIT */
/*
 * The backend of `pmubrokerd --simulate`: a simulated machine whose time follows the real clock,
 * and on which real threads appear to run.
 */
#pragma once

#include "daemon/sim/sim.h"

/* The PMU owns the catalog, and frees it in its `free` operation. */
int realtime_pmu_new(struct pmu **pmu, struct catalog **catalog, const char *machine,
                     struct errmsg *errmsg);

/* `pmu` owns the results of these two functions, so the caller need not free them. */
struct samplers *realtime_samplers(struct pmu *pmu);
struct tracers *realtime_tracers(struct pmu *pmu);

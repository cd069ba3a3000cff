/* SPDX-License-Identifier: MIT */
/* A simulated machine's description. docs/reference/simulator.md gives the file's format. */
#pragma once

#include "daemon/sim/phase.h"
#include "daemon/sim/pmu_model.h"

enum {
    PMUS_MAX = 64,
    CORE_TYPES_MAX = 4,
};

struct machine {
    char name[64];
    int n_cpus;
    bool watchdog;
    unsigned watchpoints;       /* debug registers for data */
    unsigned breakpoints;       /* debug registers for execution; if 0, those for data serve both */
    struct sim_phase *workload; /* what tasks run under `pmubrokerd --simulate` */
    size_t n_phases;
    struct catalog *catalog;
    struct pmu_model *pmus;
    size_t n_pmus;
};

/* `name` is a built-in name or a path. Call machine_clear() afterwards, even on failure. */
int machine_load(struct machine *machine, const char *name, struct errmsg *errmsg);
void machine_clear(struct machine *machine);

/* Returns the core PMU of `cpu`, or the first core PMU if `cpu` is -1, or NULL if there is none. */
const struct pmu_model *machine_core(const struct machine *machine, int cpu);

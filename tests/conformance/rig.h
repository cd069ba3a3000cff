/* SPDX-License-Identifier: MIT */
/*
 * What the conformance tests need of a machine beyond its backend. rig-sim.c supplies an Arm PMU,
 * and rig-linux.c the guest's. Each has 4 watchpoints, and no watchdog.
 */
#pragma once

#include <stdbool.h>

#include "daemon/events/catalog.h"
#include "daemon/pmu/pmu.h"
#include "daemon/pmu/tasks.h"

struct rig {
    struct pmu *pmu;
    struct tasks *tasks;
    struct catalog *catalog;
    const struct source *core; /* CPU 0's */
    bool is_arm;
    size_t counters; /* general ones */
};

extern struct rig rig;

void rig_begin(void);
void rig_end(void);

/* Tasks live on CPU 0, and sleep between these calls. A `parent` of 0 is none of the tests'. */
pid_t rig_fork(pid_t parent);
void rig_work(pid_t task, unsigned milliseconds);
void rig_exec(pid_t task, bool setuid);
void rig_exit(pid_t task);

void rig_set_online(int cpu, bool online);

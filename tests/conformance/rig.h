/* SPDX-License-Identifier: MIT */
/*
 * The conformance tests check that the simulator and a real kernel follow the same rules. This is
 * the machine that they run on: rig-sim.c supplies a simulated Arm PMU, and rig-linux.c the running
 * kernel's. Both have 4 watchpoints. Only a physical machine may have its NMI watchdog on.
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
    const struct source *core; /* the core PMU of CPU 0 */
    bool is_arm;
    size_t counters; /* general counters of `core` */
};

extern struct rig rig;

void rig_begin(void);
void rig_end(void);

/*
 * Tasks run only on CPU 0, and sleep between these calls. A `parent` of 0 starts a task that
 * inherits no event.
 */
pid_t rig_fork(pid_t parent);
void rig_work(pid_t task, unsigned milliseconds);
void rig_exec(pid_t task, bool setuid);
void rig_exit(pid_t task);

void rig_set_online(int cpu, bool online);

/* SPDX-License-Identifier: MIT */
/* The machine's settings that bear on counting. */
#pragma once

#include <stdbool.h>

struct host {
    bool has_paranoid; /* false if kernel.perf_event_paranoid cannot be read */
    int paranoid;
    bool has_pmu_group, in_pmu_group;
    bool watchdog;
    bool cgroup2;
    char hypervisor[64]; /* "" if none is detected */
};

void host_inspect(struct host *host);

/* SPDX-License-Identifier: MIT */
/* The machine's settings that bear on counting. */
#pragma once

#include <stdbool.h>

struct host {
    bool has_paranoid; /* false if the setting cannot be read */
    int paranoid;
    bool has_pmu_group, in_pmu_group;
    bool watchdog;
    bool cgroup2;
    char hypervisor[64]; /* "" if none shows */
};

void host_inspect(struct host *host);

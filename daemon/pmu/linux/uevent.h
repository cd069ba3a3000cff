/* SPDX-License-Identifier: MIT */
/* Listens for the uevents that say that a CPU, a PMU or KVM was added or removed. */
#pragma once

#include "proto/cpuset.h"

/* Returns a socket that receives those uevents and few others, or a negative errno. */
int uevent_open(void);

/* Returns a mask of enum pmu_change, and adds the CPUs that came online to `arrivals`. */
unsigned uevent_drain(int fd, struct cpuset *arrivals);

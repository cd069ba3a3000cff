/* SPDX-License-Identifier: MIT */
/* The kernel's word that a CPU, a PMU or KVM has come or gone. */
#pragma once

#include "proto/cpuset.h"

/* A socket that becomes readable for those and few other uevents, or a negative errno. */
int uevent_open(void);

/* Returns enum pmu_change. */
unsigned uevent_drain(int fd, struct cpuset *arrivals);

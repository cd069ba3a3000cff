/* SPDX-License-Identifier: MIT */
/* The perf_event system calls, for the rest of the Linux backend. */
#pragma once

#include <linux/perf_event.h>

#include "daemon/pmu/pmu.h"

/* These return a descriptor, or a negative errno. */
int perf_open(const struct perf_event_attr *attr, pid_t task, int cpu, int leader);
int perf_open_as(const struct perf_event_attr *attr, const struct pmu_open *open);

struct perf_event_attr perf_attr(const struct encoding *encoding, unsigned flags);
int perf_read(int fd, struct pmu_reading *reading);

/* Reads a CPU list from /sys/devices/system/cpu/, such as "online". */
int cpus_read(const char *name, struct cpuset *cpus);

/* Returns kernel.perf_event_paranoid, or the strictest level if it cannot be read. */
int perf_paranoid(void);

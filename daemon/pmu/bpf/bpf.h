/* SPDX-License-Identifier: MIT */
/* The backend's parts that are BPF programs. In a build without BPF, absent.c answers for them. */
#pragma once

#include "daemon/base/cpuset.h"
#include "daemon/events/catalog.h"
#include "daemon/pmu/fence.h"
#include "daemon/pmu/meter.h"

extern const bool bpf_is_built;

/* Loads nothing yet. NULL in `meter` if this build has none. */
int bpf_meter_new(struct meter **meter, const struct cpuset *possible_cpus, struct fault *fault);

/* Puts the fence up, and proves that it works. It stands until it is freed or the broker dies. */
int bpf_fence_new(struct fence **fence, const struct catalog *catalog, struct fault *fault);

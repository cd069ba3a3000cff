/* SPDX-License-Identifier: MIT */
/* The backend's parts that are BPF programs. In a build without BPF, absent.c answers for them. */
#pragma once

#include "daemon/base/cpuset.h"
#include "daemon/pmu/fence.h"
#include "daemon/pmu/meter.h"

extern const bool bpf_is_built;

/* Loads nothing yet. NULL in `meter` if this build has none. */
int bpf_meter_new(struct meter **meter, const struct cpuset *possible_cpus, struct fault *fault);

/*
 * Puts the fence up around the PMUs of these `n` types, and proves that it works. It stands until
 * it is freed or the broker dies.
 */
int bpf_fence_new(struct fence **fence, const uint32_t *types, size_t n, struct fault *fault);

/* SPDX-License-Identifier: MIT */
/*
 * The parts of the backend that are BPF programs: per-cgroup counting, and the LSM that enforces
 * ownership. NAME.bpf.c runs in the kernel and NAME.c drives it. absent.c replaces both if BPF=0.
 */
#pragma once

#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/lsm.h"
#include "proto/cpuset.h"

extern const bool bpf_is_built;

/* Loads no program yet. Sets `*bpf_counter` to NULL in a build without BPF. */
int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg);

/* Protects the PMUs of these `n` types, and tests that the kernel obeys. The protection lasts until
 * the LSM is freed or the broker dies. */
int bpf_lsm_new(struct lsm **lsm, const uint32_t *types, size_t n, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* The backend's parts that are BPF programs. In a build without BPF, absent.c answers for them. */
#pragma once

#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/lsm.h"
#include "proto/cpuset.h"

extern const bool bpf_is_built;

/* Loads nothing yet. NULL in `bpf_counter` if this build has none. */
int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg);

/*
 * Puts the fence up around the PMUs of these `n` types, and proves that it works. It stands until
 * it is freed or the broker dies.
 */
int bpf_lsm_new(struct lsm **lsm, const uint32_t *types, size_t n, struct errmsg *errmsg);

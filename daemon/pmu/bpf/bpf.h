/* SPDX-License-Identifier: MIT */
/*
 * The parts of the backend that are BPF programs: per-cgroup counting, and the LSM that enforces
 * ownership. NAME.bpf.c runs in the kernel and NAME.c drives it. absent.c replaces both if BPF=0.
 */
#pragma once

#include "daemon/pmu/bpf/counter_programs.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/lsm.h"
#include "proto/cpuset.h"

extern const bool bpf_is_built;

/* Loads no program yet. Sets `*bpf_counter` to NULL in a build without BPF. */
int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg);

/* What the restored leases use of the BPF counter. */
struct bpf_counter_users {
    uint32_t slots;
    uint32_t attached[CPUSET_MAX]; /* by CPU: the slots that hold an event */
    uint32_t subscribers[BPF_FEATURES];
};

/*
 * To take over an earlier process's programs: fill in their descriptors, resume, watch each lease's
 * cgroups again, and end the resume, which frees whatever no lease uses. bpf_counter_watch_again()
 * returns false if the cgroup's totals have gone.
 */
struct counter_programs *bpf_counter_programs(struct bpf_counter *bpf_counter);
int bpf_counter_resume(struct bpf_counter *bpf_counter, bool has_lost_notices);
bool bpf_counter_watch_again(struct bpf_counter *bpf_counter, const struct cgroup *cgroup);
void bpf_counter_end_resume(struct bpf_counter *bpf_counter, const struct bpf_counter_users *users);

/* Returns whether next_created() has cgroups that the kernel's ring buffer no longer has. */
bool bpf_counter_has_notices(struct bpf_counter *bpf_counter);

/* The LSM protects the PMUs for as long as its links are open. */
struct lsm_descriptors {
    int entries, process_tags; /* the maps */
    int event_link, task_link;
};

/* A reference that a hold has on a key of the map `entries`. */
struct lsm_reference {
    uint64_t lease, kind, id;
};

struct bpf_lsm {
    struct lsm base;
    struct lsm_descriptors fds;
    uint64_t last_token;
    struct lsm_reference *held;
    size_t n_held;
};

/* Protects the PMUs of these `n` types, and tests that the kernel obeys. This needs root. */
int bpf_lsm_load(struct lsm_descriptors *fds, const uint32_t *types, size_t n,
                 struct errmsg *errmsg);

/* Lets this process open any event, and exempt holds. Freeing the result closes `fds`. */
int bpf_lsm_new(struct lsm **lsm, const struct lsm_descriptors *fds, struct errmsg *errmsg);

/* Makes the kernel's exemptions those of `held`, which the caller has restored. */
void bpf_lsm_resume(struct lsm *lsm);

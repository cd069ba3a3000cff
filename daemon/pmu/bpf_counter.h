/* SPDX-License-Identifier: MIT */
/*
 * Per-cgroup counting with BPF, as in `perf stat --bpf-counters`.
 *
 * A slot stands for one CPU-wide event, which has a handle on each CPU. When a CPU switches
 * cgroups, and at a flush, the BPF program updates each watched cgroup that was running, and its
 * watched ancestors. It adds the time since the last update and, for each slot, the count and the
 * time in which the event was not counting. Totals only grow, so each reader subtracts the totals
 * that it saw last.
 *
 * For a user who may not count every task, a cgroup has a second set of totals. Those have only the
 * time and the counts of the tasks that this user may trace.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"
#include "daemon/base/saver.h"
#include "daemon/pmu/bpf_counter_reading.h"
#include "daemon/pmu/cgroups.h"
#include "proto/cpuset.h"

struct bpf_counter;

/* A cgroup that was created while BPF_FEATURE_NEW_CGROUPS had a subscriber. */
struct bpf_new_cgroup {
    struct cgroup cgroup; /* has only the id, the depth, and the full path as its name */
    bool is_watched;      /* the BPF program has counted it since its mkdir */
};

struct bpf_counter_ops {
    /* Loads and attaches the programs. This is slow unless a pmu_warmup has already done it. */
    int (*prepare)(struct bpf_counter *bpf_counter, struct errmsg *errmsg);

    /* Watches are reference-counted. The programs are detached when nothing uses them. */
    int (*watch)(struct bpf_counter *bpf_counter, const struct cgroup *cgroup);
    void (*unwatch)(struct bpf_counter *bpf_counter, const struct cgroup *cgroup);

    /* Returns a free slot, which is off on every CPU, or -ENOSPC. An event that is not `timed` is
     * assumed to count whenever its slot is on, which makes it cheaper to read. */
    int (*take_slot)(struct bpf_counter *bpf_counter, bool timed);
    void (*release_slot)(struct bpf_counter *bpf_counter, unsigned slot);

    /* Puts an event into a slot on one CPU. The slot must be off on that CPU. */
    int (*attach)(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle);

    /* The kernel drops its reference to the event later, so disable the event before closing it. */
    void (*detach)(struct bpf_counter *bpf_counter, unsigned slot, int cpu);

    /* Brings a CPU's totals up to date. In the same instant, the slots in the mask `on` start to
     * count and those in `off` stop. On an offline CPU, only `off` takes effect. */
    void (*flush)(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off);

    /* Returns a watched cgroup's totals, indexed by CPU and valid until the next call, or NULL. A
     * reading may catch an update half done; the next reading has the rest. */
    const struct bpf_counter_reading *(*read)(struct bpf_counter *bpf_counter,
                                              const struct cgroup *cgroup);

    /* Users are reference-counted. Their totals also need BPF_FEATURE_OWNERS. */
    int (*add_owner)(struct bpf_counter *bpf_counter, uid_t uid);
    void (*remove_owner)(struct bpf_counter *bpf_counter, uid_t uid);

    /* Like read(), for an added user's totals. They start at the first call, or at the mkdir of a
     * cgroup that was watched from then. */
    const struct bpf_counter_reading *(*read_owner)(struct bpf_counter *bpf_counter,
                                                    const struct cgroup *cgroup, uid_t uid);

    /* Adds a subscriber to a feature if `change` is 1, and removes one if it is -1. */
    void (*subscribe)(struct bpf_counter *bpf_counter, enum bpf_feature feature, int change);

    /* Returns the next new cgroup, or NULL. The next call frees it and ends its automatic watch. */
    const struct bpf_new_cgroup *(*next_created)(struct bpf_counter *bpf_counter);

    /* Returns the id of the next removed cgroup, or 0 if there is none. This also returns 0 while
     * next_created() has more cgroups to return. */
    uint64_t (*next_removed)(struct bpf_counter *bpf_counter);

    /* Returns how many notifications of mkdir and rmdir have been dropped so far. */
    uint64_t (*lost_notifications)(struct bpf_counter *bpf_counter);

    /* Returns how often tasks have changed cgroup. The total needs BPF_FEATURE_MOVES. */
    uint64_t (*moves)(struct bpf_counter *bpf_counter);

    /* Returns how often the programs have found that they missed a context switch on these CPUs. */
    uint64_t (*unseen_switches)(struct bpf_counter *bpf_counter, const struct cpuset *cpus);

    /* Call this after a CPU has come online. */
    void (*follow_cpus)(struct bpf_counter *bpf_counter);

    /* Call this when `fd` is readable. */
    void (*dispatch)(struct bpf_counter *bpf_counter);

    /* Free the `pmu` first, because its worker thread may still be in prepare(). */
    void (*free)(struct bpf_counter *bpf_counter);
};

struct bpf_counter {
    const struct bpf_counter_ops *ops;
    int fd;
    size_t capacity, n_watched; /* in cgroups; `capacity` is set by prepare() */
    _Atomic bool is_cold;       /* prepare() would be slow */
    struct saver *saver;
    struct saved saved;
};

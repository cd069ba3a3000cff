/* SPDX-License-Identifier: MIT */
/*
 * The meter: credits what CPU-wide events count to the cgroups that were running.
 *
 * A slot stands for one event, which has a handle on each CPU. Whenever a CPU passes from one
 * cgroup to another, and at a flush, the meter adds the time since the last such moment to each
 * watched cgroup that was running, ancestors included. For each slot in use it adds what was
 * counted, and the part of that time in which the event was not counting. All totals only grow; a
 * reader keeps its own baselines.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"
#include "daemon/pmu/bpf_counter_reading.h"
#include "daemon/pmu/cgroups.h"
#include "proto/cpuset.h"

struct bpf_counter;

/* A cgroup that has been made while some lease follows new ones. */
struct bpf_new_cgroup {
    struct cgroup cgroup; /* its id and depth; the name is its path in the hierarchy */
    bool is_watched;      /* and has been from the start */
};

struct bpf_counter_ops {
    /* 0 if it can be used. Quick once a warm-up that asks for the meter has been done. */
    int (*prepare)(struct bpf_counter *bpf_counter, struct errmsg *errmsg);

    /* References are counted. The meter stops when no cgroup is watched and no slot is taken. */
    int (*watch)(struct bpf_counter *bpf_counter, const struct cgroup *cgroup);
    void (*unwatch)(struct bpf_counter *bpf_counter, const struct cgroup *cgroup);

    /*
     * Returns a free slot, which is off on every CPU, or -ENOSPC. An event that is not `timed` is
     * taken to count whenever its slot is on, and is cheaper to read.
     */
    int (*take_slot)(struct bpf_counter *bpf_counter, bool timed);
    void (*release_slot)(struct bpf_counter *bpf_counter, unsigned slot);

    /* Gives a slot, which is off there, its event on a CPU. */
    int (*attach)(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle);

    /* The kernel lets go of the event only some time later, so disable it before closing it. */
    void (*detach)(struct bpf_counter *bpf_counter, unsigned slot, int cpu);

    /*
     * Brings a CPU's totals up to date. In the same instant the slots in `on` start to count and
     * those in `off` stop; both are bit masks. Harmless on an offline CPU, where `off` still holds.
     */
    void (*flush)(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off);

    /*
     * A watched cgroup's totals, indexed by CPU number, until the next call; NULL on failure. They
     * may be taken in the middle of an update, which the next reading completes.
     */
    const struct bpf_counter_reading *(*read)(struct bpf_counter *bpf_counter,
                                              const struct cgroup *cgroup);

    /* `change` is 1 or -1. */
    void (*subscribe)(struct bpf_counter *bpf_counter, enum bpf_feature service, int change);

    /* NULL if there is none. Valid until the next call, which ends the meter's own watch on it. */
    const struct bpf_new_cgroup *(*next_created)(struct bpf_counter *bpf_counter);

    /* The id of a cgroup whose birth has been given and that has been removed; else 0. */
    uint64_t (*next_removed)(struct bpf_counter *bpf_counter);

    /* A running total of the births and removals that could not be told of. */
    uint64_t (*lost_notifications)(struct bpf_counter *bpf_counter);

    /* A running total of the moves of tasks between cgroups, while BPF_FEATURE_MOVES has a
     * subscriber. */
    uint64_t (*moves)(struct bpf_counter *bpf_counter);

    /* A running total of the times that these CPUs were found with a task that nobody saw come. */
    uint64_t (*unseen_switches)(struct bpf_counter *bpf_counter, const struct cpuset *cpus);

    /* After a CPU has come online. */
    void (*follow_cpus)(struct bpf_counter *bpf_counter);

    /* When `fd` is readable. */
    void (*dispatch)(struct bpf_counter *bpf_counter);

    /* After the `pmu` whose warm-ups named it, since one may still be at work. */
    void (*free)(struct bpf_counter *bpf_counter);
};

struct bpf_counter {
    const struct bpf_counter_ops *ops;
    int fd;
    size_t capacity, n_watched; /* cgroups; the first is known after prepare() */
    _Atomic bool is_cold;       /* prepare() would be slow */
};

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

#include "daemon/base/cpuset.h"
#include "daemon/base/fault.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/meter_reading.h"

struct meter;

/* A cgroup that has been made while some lease follows new ones. */
struct meter_birth {
    struct cgroup cgroup; /* its id and depth; the name is its path in the hierarchy */
    bool is_watched;      /* and has been from the start */
};

struct meter_ops {
    /* 0 if it can be used. Quick once a warm-up that asks for the meter has been done. */
    int (*prepare)(struct meter *meter, struct fault *fault);

    /* References are counted. The meter stops when no cgroup is watched and no slot is taken. */
    int (*watch)(struct meter *meter, const struct cgroup *cgroup);
    void (*unwatch)(struct meter *meter, const struct cgroup *cgroup);

    /*
     * Returns a free slot, which is off on every CPU, or -ENOSPC. An event that is not `timed` is
     * taken to count whenever its slot is on, and is cheaper to read.
     */
    int (*take_slot)(struct meter *meter, bool timed);
    void (*release_slot)(struct meter *meter, unsigned slot);

    /* Gives a slot, which is off there, its event on a CPU. */
    int (*plug)(struct meter *meter, unsigned slot, int cpu, int handle);

    /* The kernel lets go of the event only some time later, so disable it before closing it. */
    void (*unplug)(struct meter *meter, unsigned slot, int cpu);

    /*
     * Brings a CPU's totals up to date. In the same instant the slots in `on` start to count and
     * those in `off` stop; both are bit masks. Harmless on an offline CPU, where `off` still holds.
     */
    void (*flush)(struct meter *meter, int cpu, uint32_t on, uint32_t off);

    /*
     * A watched cgroup's totals, indexed by CPU number, until the next call; NULL on failure. They
     * may be taken in the middle of an update, which the next reading completes.
     */
    const struct meter_reading *(*read)(struct meter *meter, const struct cgroup *cgroup);

    /* `change` is 1 or -1. */
    void (*subscribe)(struct meter *meter, enum meter_service service, int change);

    /* NULL if there is none. Valid until the next call, which ends the meter's own watch on it. */
    const struct meter_birth *(*next_birth)(struct meter *meter);

    /* The id of a cgroup whose birth has been given and that has been removed; else 0. */
    uint64_t (*next_removal)(struct meter *meter);

    /* A running total of the births and removals that could not be told of. */
    uint64_t (*lost_news)(struct meter *meter);

    /* A running total of the moves of tasks between cgroups, while METER_MOVES has a subscriber. */
    uint64_t (*moves)(struct meter *meter);

    /* A running total of the times that these CPUs were found with a task that nobody saw come. */
    uint64_t (*unseen_switches)(struct meter *meter, const struct cpuset *cpus);

    /* After a CPU has come online. */
    void (*follow_cpus)(struct meter *meter);

    /* When `fd` is readable. */
    void (*dispatch)(struct meter *meter);

    /* After the `pmu` whose warm-ups named it, since one may still be at work. */
    void (*free)(struct meter *meter);
};

struct meter {
    const struct meter_ops *ops;
    int fd;
    size_t capacity, n_watched; /* cgroups; the first is known after prepare() */
    _Atomic bool is_cold;       /* prepare() would be slow */
};

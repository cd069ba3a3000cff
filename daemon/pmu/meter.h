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

#include "daemon/base/fault.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/meter_reading.h"

struct meter;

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

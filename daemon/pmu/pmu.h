/* SPDX-License-Identifier: MIT */
/*
 * The backend's counters: perf_event's own operations, with its rules and its quirks.
 * tasks.h is the other half of the backend.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/encoding.h"
#include "proto/cpuset.h"

enum {
    PMU_GROUP_MAX = 64, /* events in a kernel group, or in one probe */
};

enum pmu_flag {
    PMU_PINNED = 1 << 0, /* on a leader */
    PMU_DISABLED = 1 << 1,
    PMU_INHERIT = 1 << 2,
    PMU_ON_EXEC = 1 << 3, /* enabled by the task's next exec */
    PMU_CGROUP = 1 << 4,  /* `task` is a cgroup's handle */
};

/* Where the broker tries events out. */
struct pmu_site {
    int cpu;
    bool cpu_wide; /* otherwise on its own thread, which needs no privilege and touches no CPU */
};

enum pmu_change {
    PMU_CPUS_CHANGED = 1 << 0,    /* a CPU may have come or gone */
    PMU_DRIVERS_CHANGED = 1 << 1, /* a PMU's driver or KVM may have been loaded or removed */
};

struct sampler;

struct pmu_open {
    const struct encoding *encoding;
    pid_t task; /* a thread, 0 for the broker's own, or -1 for whatever runs on `cpu` */
    int cpu;    /* -1 for wherever `task` runs */
    int leader; /* a handle, or -1 */
    unsigned flags;
    struct sampler *sampler; /* where its records go, if its role gives it any */
    uint32_t tag;            /* the `event` of its samples */
};

/* A whole group, with its inherited copies; the times are the leader's. */
struct pmu_reading {
    uint64_t enabled;
    uint64_t running;
    size_t n;
    uint64_t values[PMU_GROUP_MAX];
};

struct bpf_counter;

/* Slow work that must precede some opens, done away from the event loop. */
struct pmu_warmup {
    const struct encoding *encodings;
    size_t n;
    void (*done)(struct pmu_warmup *warmup); /* the opens are quick while this runs */
    struct bpf_counter *bpf_counter;         /* to be made ready too, unless it is NULL */
};

struct pmu;

struct pmu_ops {
    /* Returns a handle, or the errno of perf_event_open. */
    int (*open)(struct pmu *pmu, const struct pmu_open *open);

    /* A counter is free when this returns. An event of `type` that needs none may go later. */
    void (*close)(struct pmu *pmu, int handle, uint32_t type);

    /* One event and its inherited copies. Enabling also revives a pin that lost its counter. */
    int (*enable)(struct pmu *pmu, int handle, bool on);

    /* Reads a leader. -ENODATA: it is pinned, and has lost its counter. */
    int (*read)(struct pmu *pmu, int handle, struct pmu_reading *reading);

    /*
     * Asks whether the events could be a group on an empty PMU, without running them.
     * Returns how many were accepted; if not all, `refusal` is the next one's negative errno.
     */
    size_t (*validate)(struct pmu *pmu, const struct encoding *events, size_t n,
                       struct pmu_site site, int *refusal);

    /*
     * Pins the events one by one, for an instant. On the broker's thread they rank below every
     * CPU-wide pin and meet no other task's. Returns how many ran before the first that did not, or
     * a negative errno if the question could not be put: -EXDEV if the CPU is outside the broker's
     * cpuset.
     */
    int (*probe)(struct pmu *pmu, const struct encoding *events, size_t n, struct pmu_site site);

    /* False if there is nothing slow to do. Otherwise `done` is called later, from dispatch. */
    bool (*warm_up)(struct pmu *pmu, struct pmu_warmup *warmup);
    void (*cancel_warm_up)(struct pmu *pmu, struct pmu_warmup *warmup);

    /* Finishes warm-ups. Returns enum pmu_change. */
    unsigned (*dispatch)(struct pmu *pmu);

    void (*online_cpus)(struct pmu *pmu, struct cpuset *cpus);

    /* Adds the CPUs that have come online since the last call, though they may have left again. */
    void (*take_arrivals)(struct pmu *pmu, struct cpuset *cpus);
    int (*current_cpu)(struct pmu *pmu);

    /*
     * Moves the caller to a CPU, where no other task then runs for a while; -1 lets it go again.
     * Only a backend with cgroups needs it.
     */
    void (*visit)(struct pmu *pmu, int cpu);

    bool (*watchdog_is_on)(struct pmu *pmu);
    int (*paranoid)(struct pmu *pmu); /* kernel.perf_event_paranoid */

    uint64_t (*now)(struct pmu *pmu);
    uint64_t (*cpu_time)(struct pmu *pmu); /* what the event loop's thread has used */

    void (*free)(struct pmu *pmu);
};

struct pmu {
    const struct pmu_ops *ops;
    const char *machine; /* a simulated machine's name, else NULL */
    int fd;              /* readable when dispatch has work; -1 if it never has */
    struct cpuset possible_cpus;
    /* A read of an inherited event that is in no group can count an exiting child twice. */
    bool reads_race_with_exit;
};

static inline uint64_t pmu_now(struct pmu *pmu)
{
    return pmu->ops->now(pmu);
}

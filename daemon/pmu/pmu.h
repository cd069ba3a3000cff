/* SPDX-License-Identifier: MIT */
/*
 * daemon/pmu is the backend: the interfaces through which the broker reaches the kernel. linux/ and
 * bpf/ implement them with system calls, and daemon/sim with a model. A backend owns descriptors,
 * rings and watches, and knows nothing of policy.
 *
 * This file has the operations on perf events, which keep perf_event's rules and quirks.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "daemon/base/encoding.h"
#include "proto/cpuset.h"

enum {
    PMU_GROUP_MAX = 64, /* the most events in a kernel group, or in one probe */
};

enum pmu_flag {
    PMU_PINNED = 1 << 0, /* valid only on a group's leader */
    PMU_DISABLED = 1 << 1,
    PMU_INHERIT = 1 << 2,
    PMU_ON_EXEC = 1 << 3, /* enabled by the task's next exec */
    PMU_CGROUP = 1 << 4,  /* `task` is a cgroup's handle */
};

/* Where validate() and probe() open their events. */
struct pmu_site {
    int cpu;
    bool cpu_wide; /* if false, on the broker's own thread, which needs no privilege */
};

enum pmu_change {
    PMU_CPUS_CHANGED = 1 << 0,    /* a CPU may have gone online or offline */
    PMU_DRIVERS_CHANGED = 1 << 1, /* a PMU's driver or KVM may have been loaded or removed */
};

struct sampler;

struct pmu_open {
    const struct encoding *encoding;
    pid_t task; /* a thread, 0 for the broker's own, or -1 for whatever runs on `cpu` */
    int cpu;    /* -1 for wherever `task` runs */
    int leader; /* the handle of the group's leader, or -1 */
    unsigned flags;
    struct sampler *sampler; /* receives the event's records, if its role produces any */
    uint32_t tag;            /* becomes pmuc_record.event in the event's samples */
};

/* The counts of a whole group, including its inherited copies. The times are the leader's. */
struct pmu_reading {
    uint64_t enabled;
    uint64_t running;
    size_t n;
    uint64_t values[PMU_GROUP_MAX];
};

struct bpf_counter;

/* Slow kernel work that a worker thread does first, so that the event loop's opens are quick. */
struct pmu_warmup {
    const struct encoding *encodings;
    size_t n;
    void (*done)(struct pmu_warmup *warmup); /* the opens are quick during this call */
    struct bpf_counter *bpf_counter;         /* if not NULL, the worker also prepares this */
};

struct pmu;

struct pmu_ops {
    /* Returns a handle, or the negative errno of perf_event_open. */
    int (*open)(struct pmu *pmu, const struct pmu_open *open);

    /* Frees the event's counter at once. If its `type` uses no counter, it may be closed later. */
    void (*close)(struct pmu *pmu, int handle, uint32_t type);

    /*
     * Enables or disables one event and its inherited copies. Enabling also takes a pinned event
     * out of the error state.
     */
    int (*enable)(struct pmu *pmu, int handle, bool on);

    /* Sets the filter of a tracepoint and its inherited copies. NULL if there are no tracepoints.
     */
    int (*set_filter)(struct pmu *pmu, int handle, const char *filter);

    /* Reads a group by its leader. Returns -ENODATA if a pinned group has lost its counters. */
    int (*read)(struct pmu *pmu, int handle, struct pmu_reading *reading);

    /* Asks whether the events could be a group on an empty PMU, without running them. Returns how
     * many were accepted. If one was refused, `refusal` is its negative errno. */
    size_t (*validate)(struct pmu *pmu, const struct encoding *events, size_t n,
                       struct pmu_site site, int *refusal);

    /* Pins the events one by one, for an instant, and returns how many ran before the first that
     * did not. On the broker's thread they rank below every CPU-wide pin and meet no other task's
     * events. Returns a negative errno on failure: -EXDEV if the CPU is outside the broker's
     * cpuset. */
    int (*probe)(struct pmu *pmu, const struct encoding *events, size_t n, struct pmu_site site);

    /* Returns false if there is nothing slow to do. Otherwise dispatch() later calls `done`. */
    bool (*warm_up)(struct pmu *pmu, struct pmu_warmup *warmup);
    void (*cancel_warm_up)(struct pmu *pmu, struct pmu_warmup *warmup);

    /* Completes warm-ups, and returns a mask of enum pmu_change. */
    unsigned (*dispatch)(struct pmu *pmu);

    void (*online_cpus)(struct pmu *pmu, struct cpuset *cpus);

    /* Adds to `cpus` those that came online since the last call, even if they are offline again. */
    void (*take_onlined_cpus)(struct pmu *pmu, struct cpuset *cpus);
    int (*current_cpu)(struct pmu *pmu);

    /* Moves the calling thread to a CPU, which displaces the task there; -1 restores its affinity.
     * Only a backend with cgroups needs this. */
    void (*run_on_cpu)(struct pmu *pmu, int cpu);

    /*
     * Sets the rotation interval of every core PMU to 1 ms, or puts the old one back. The change
     * reaches only online CPUs, and a timer that is already running keeps its next expiry.
     */
    void (*shorten_rotation)(struct pmu *pmu, bool on);

    /* Returns a core PMU's rotation interval in nanoseconds, or 0 if it is unknown. */
    uint64_t (*rotation)(struct pmu *pmu, const char *name);

    bool (*watchdog_is_on)(struct pmu *pmu);
    int (*paranoid)(struct pmu *pmu); /* kernel.perf_event_paranoid */

    uint64_t (*now)(struct pmu *pmu);
    uint64_t (*cpu_time)(struct pmu *pmu); /* the CPU time of the event loop's thread */

    void (*free)(struct pmu *pmu);
};

struct pmu {
    const struct pmu_ops *ops;
    const char *machine; /* a simulated machine's name, else NULL */
    int fd;              /* readable when dispatch() has work; -1 if it never has */
    struct cpuset possible_cpus;
    /* Before Linux 5.13, reading an inherited event in no group can count an exiting child
     * twice. */
    bool reads_race_with_exit;
    int rotation_error; /* why shorten_rotation() does not work, as a negative errno; else 0 */
};

static inline uint64_t pmu_now(struct pmu *pmu)
{
    return pmu->ops->now(pmu);
}

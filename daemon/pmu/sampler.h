/* SPDX-License-Identifier: MIT */
/*
 * The backend's sampling. A sampler is one lease's perf rings on all its CPUs. An event that is
 * opened with pmu_open.sampler writes to those rings. ROLE_SAMPLED writes samples, and
 * ROLE_SIDEBAND writes forks, exits, commands and executable mappings.
 */
#pragma once

#include "daemon/base/errmsg.h"
#include "pmuclient.h"
#include "proto/cpuset.h"

enum {
    RAW_RECORD_CHAIN_MAX = 256,
    RAW_RECORD_BRANCHES_MAX = 64,
    SIDEBAND_SHARE = 4, /* a separate sideband ring is smaller by this factor */
};

struct sampler_spec {
    struct cpuset cpus;
    uint64_t period; /* either `period` or `frequency` is 0 */
    uint32_t frequency;
    uint32_t fields;    /* enum pmuc_sample_field */
    bool kernel_chains; /* call chains include kernel frames, unless exclude_kernel is set */
    bool needs_cgroup;
    bool wakes_early; /* wake up early, so that a new task can be inspected while it lives */
    size_t ring_size; /* bytes on each CPU; a power of two */
};

/* A decoded record before filtering, with the broker's pids. `record` points into the arrays. */
struct raw_record {
    struct pmuc_record record;
    uint64_t cgroup;        /* with `needs_cgroup`, the id of the sampled task's cgroup */
    bool lost_only_samples; /* in a PMUC_RECORD_LOST: no sideband record was lost */
    uint64_t callchain[RAW_RECORD_CHAIN_MAX];
    struct pmuc_branch branches[RAW_RECORD_BRANCHES_MAX];
};

struct sampler {
    struct samplers *samplers;
    void *context; /* for the caller's use */
};

/* A handler may change the record. */
typedef void raw_record_handler(struct sampler *sampler, struct raw_record *raw_record);

struct samplers_ops {
    int (*open)(struct samplers *samplers, const struct sampler_spec *spec,
                struct sampler **sampler, struct errmsg *errmsg);

    /* Close the sampler's events first. */
    void (*close)(struct sampler *sampler);

    /* Call this before closing an event. The records that it has written can still be drained. */
    void (*forget)(struct sampler *sampler, int handle);

    /* Delivers all records written before the call, merged by time across the CPUs, so that a
     * task's fork precedes its samples. Records that the kernel dropped become a
     * PMUC_RECORD_LOST. */
    void (*drain)(struct sampler *sampler, raw_record_handler *handler);

    /* Tells a handler whether `process` may have run exec after `time`. This op may be NULL. */
    bool (*may_have_execed)(struct sampler *sampler, pid_t process, uint64_t time);

    /* Returns the next sampler whose rings need draining, or NULL. Each is returned once. */
    struct sampler *(*next_ready)(struct samplers *samplers);

    void (*free)(struct samplers *samplers);
};

struct samplers {
    const struct samplers_ops *ops;
    int fd;           /* readable when next_ready() should be called; -1 if no wake-up is needed */
    pid_t ring_owner; /* as in struct tasks */
};

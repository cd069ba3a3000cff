/* SPDX-License-Identifier: MIT */
/*
 * The backend's samples. A sampler is one lease's rings, one on each of its CPUs. Events that are
 * opened with it (pmu_open.sampler) write there: samples if their role is ROLE_SAMPLED, and forks,
 * exits, commands and executable mappings if it is ROLE_SIDEBAND.
 */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"
#include "pmuclient.h"
#include "proto/cpuset.h"

enum {
    RAW_RECORD_CHAIN_MAX = 256,
    RAW_RECORD_BRANCHES_MAX = 64,
    SIDEBAND_SHARE = 4, /* sideband may have a ring of its own, smaller by this factor */
};

struct sampler_spec {
    struct cpuset cpus;
    uint64_t period; /* one of these two is 0 */
    uint32_t frequency;
    uint32_t fields;    /* enum pmuc_sample_field */
    bool kernel_chains; /* else the kernel need not walk its own stack */
    bool needs_cgroup;
    bool is_prompt;   /* a new task's records are wanted while it lives, not when a ring is full */
    size_t ring_size; /* bytes on each CPU; a power of two */
};

/* A record as the kernel gave it, with the broker's pids. Its arrays are the ones here. */
struct raw_record {
    struct pmuc_record record;
    uint64_t cgroup;        /* a sample's, if the spec asks: the id of its task's cgroup */
    bool lost_only_samples; /* of a loss: no fork, exit, command or mapping was among them */
    uint64_t callchain[RAW_RECORD_CHAIN_MAX];
    struct pmuc_branch branches[RAW_RECORD_BRANCHES_MAX];
};

struct sampler {
    struct samplers *samplers;
    void *context; /* the caller's */
};

/* May change the capture. */
typedef void raw_record_handler(struct sampler *sampler, struct raw_record *raw_record);

struct samplers_ops {
    /* Any error comes with its sentence. */
    int (*open)(struct samplers *samplers, const struct sampler_spec *spec,
                struct sampler **sampler, struct errmsg *errmsg);

    /* After its events. */
    void (*close)(struct sampler *sampler);

    /* An event is about to be closed. What it has written can still be drained. */
    void (*forget)(struct sampler *sampler, int handle);

    /*
     * Hands over all that was written before the call, in order of time across the CPUs, so that a
     * task's fork comes before its samples. What the kernel dropped comes as PMUC_RECORD_LOST.
     */
    void (*drain)(struct sampler *sampler, raw_record_handler *handler);

    /* Lets a handler look ahead: whether `process` may have run exec after `time`. May be NULL. */
    bool (*may_have_execed)(struct sampler *sampler, pid_t process, uint64_t time);

    /* The next sampler whose rings need draining, each once; else NULL. */
    struct sampler *(*next_ready)(struct samplers *samplers);

    void (*free)(struct samplers *samplers);
};

struct samplers {
    const struct samplers_ops *ops;
    int fd; /* readable when next_ready() should be called; -1 if the caller knows by itself */
};

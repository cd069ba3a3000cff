/* SPDX-License-Identifier: MIT */
/*
 * The backend's sampling. A sampler is one lease's perf rings on all its CPUs. An event that is
 * opened with pmu_open.sampler writes to those rings. ROLE_SAMPLED writes samples,
 * ROLE_SIDEBAND writes forks, exits, commands and executable mappings, and ROLE_SWITCHES writes
 * context switches.
 */
#pragma once

#include "daemon/base/array.h"
#include "daemon/base/errmsg.h"
#include "daemon/pmu/pmu.h"
#include "pmuclient.h"
#include "proto/cpuset.h"

enum {
    RAW_RECORD_CHAIN_MAX = 1024,
    SAMPLE_FRAMES_MAX = RAW_RECORD_CHAIN_MAX - 8, /* the rest of a chain is PERF_CONTEXT_ marks */
    RAW_RECORD_BRANCHES_MAX = 64,
    RAW_RECORD_REGS_MAX = 64,
    SIDEBAND_SHARE = 4,  /* a separate sideband ring is smaller by this factor */
    RING_STACKS_MIN = 4, /* a ring holds at least this many user stacks */
};

/* The registers that perf unwinds with, and the places of two of them in a sample. */
#if defined(__x86_64__)
#define USER_REGS_MASK UINT64_C(0xff0fff) /* the kernel refuses DS, ES, FS and GS */
#define USER_REGS_SP 7
#define USER_REGS_IP 8
#else
#ifdef __aarch64__
#define USER_REGS_MASK UINT64_C(0x1ffffffff)
#else
#define USER_REGS_MASK 0
#endif
#define USER_REGS_SP 31
#define USER_REGS_IP 32
#endif

/* How one event is sampled. */
struct sample_format {
    uint64_t period; /* at most one of `period` and `frequency` is set */
    uint32_t frequency;
    uint32_t fields; /* enum pmuc_sample_field */
    uint32_t stack_size, max_stack;
    uint32_t leader; /* the tag of the event whose samples may have this one's count */
};

struct sampler_spec {
    struct cpuset cpus;
    struct sample_format *formats; /* by tag; a sampler makes its own copy */
    size_t n_formats;              /* at least 1 */
    bool wants_build_ids, reports_cgroups;
    bool inherits_counts; /* an inherited event has PMUC_SAMPLE_COUNTS */
    bool kernel_chains;   /* call chains include kernel frames, unless exclude_kernel is set */
    bool needs_cgroup;
    bool wakes_early; /* wake up early, so that a new task can be inspected while it lives */
    size_t ring_size; /* bytes on each CPU; a power of two */
    size_t sideband_size;
};

static inline bool sample_format_has_rate(const struct sample_format *format)
{
    return format->period || format->frequency;
}

/* An event that the request does not list, such as a sideband dummy, gets the first format. */
static inline const struct sample_format *sampler_spec_format(const struct sampler_spec *spec,
                                                              uint32_t tag)
{
    return &spec->formats[tag < spec->n_formats ? tag : 0];
}

/* Replaces `formats` with a copy on the heap. Returns false when out of memory. */
static inline bool sampler_spec_copy_formats(struct sampler_spec *spec)
{
    const struct sample_format *formats = spec->formats;

    if (ARRAY_NEW(spec->formats, spec->n_formats))
        memcpy(spec->formats, formats, spec->n_formats * sizeof *formats);
    return spec->formats;
}

/* A decoded record before filtering, with the broker's pids. `record` points into the arrays. */
struct raw_record {
    struct pmuc_record record;
    uint64_t cgroup;        /* with `needs_cgroup`, the id of the sampled task's cgroup */
    bool lost_only_samples; /* in a PMUC_RECORD_LOST: no sideband record was lost */
    uint64_t callchain[RAW_RECORD_CHAIN_MAX];
    struct pmuc_branch branches[RAW_RECORD_BRANCHES_MAX];
    struct pmuc_sample_count counts[PMU_GROUP_MAX];
    uint64_t user_regs[RAW_RECORD_REGS_MAX];
    uint8_t bytes[UINT16_MAX + 1]; /* `data` first, and then the name or the user stack */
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

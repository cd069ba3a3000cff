/* SPDX-License-Identifier: MIT */
/* struct backend holds the interfaces through which the broker reaches the kernel. See pmu.h. */
#pragma once

#include "daemon/base/saver.h"
#include "daemon/base/table.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/lsm.h"
#include "daemon/pmu/sampler.h"
#include "daemon/pmu/tasks.h"
#include "daemon/pmu/tracer.h"

enum {
    FILTERS_PER_LEASE = 1 << 16,
};

/* One lease's tracepoint filters. A filter's key is the lease's id * FILTERS_PER_LEASE + line. */
struct filters {
    struct table_entry entry; /* the key is the lease's id */
    const char *text;         /* as in struct pmuc_request */
};

struct backend {
    struct pmu *pmu;
    struct tasks *tasks;
    /* Each of these is NULL where the machine or the configuration lacks it. */
    struct cgroups *cgroups;
    struct bpf_counter *bpf_counter;
    struct lsm *lsm;
    struct samplers *samplers;
    struct tracers *tracers;
    struct saver *saver; /* NULL without a keeper */
    struct table filters;

    /* The broker caches here what it last learnt from `pmu`. */
    struct cpuset online_cpus;
    struct cpuset usable_cpus;  /* online, and not excluded by the configuration */
    struct cpuset onlined_cpus; /* came online, and leases have not been extended to them yet */
    bool counts_kernel;         /* the kernel lets the broker count in kernel mode */
};

/* SPDX-License-Identifier: MIT */
/* Decides whether a demand can be granted without breaking a promise or overtaking the queue. */
#pragma once

#include "daemon/arbiter/demand.h"

enum {
    VERDICT_NESTED_MAX = 4,
};

struct verdict {
    bool admitted;

    /* These fields describe a refusal. */
    bool never_fits;          /* the demand would not fit even if every lease ended */
    struct cpuset short_cpus; /* the CPUs on which the demand does not fit */
    unsigned free;            /* the free general counters on the worst of those CPUs */
    struct load wanted;       /* the pins, holds and outsiders there, plus the demand */

    /* These fields describe an admission. */
    unsigned spare; /* the free general counters on the demand's fullest CPU */
    /* The distinct loads of task and cgroup pins and holds that can run beside the demand. */
    struct load nested[VERDICT_NESTED_MAX];
    size_t n_nested; /* VERDICT_NESTED_MAX + 1 if there are more */
};

/*
 * `demand` must be one of the input's queued demands. `in_the_way` has an element for each demand
 * of the input, and a refusal sets those of the demands that cause it.
 */
int admit_demand(const struct pool_demand *input, const struct demand *demand,
                 struct verdict *verdict, bool *in_the_way);

/* Returns whether all granted demands still fit. The caller asks after changing some of them. */
bool admit_all_granted(const struct pool_demand *input);

/*
 * Returns 1 if a group fits on each of `cpus` beside outsiders, settings and CPU-wide pins, 0 if it
 * does not, or -ENOMEM.
 */
int admit_group(const struct pool_demand *input, const struct load *group,
                const struct cpuset *cpus);

/* How the counters of one class of CPUs are used, for `pmuctl status`. */
struct class_usage {
    struct cpuset cpus;
    struct taken outsiders;
    unsigned taken;    /* general counters that outsiders have pinned */
    unsigned kept;     /* counters that the configuration keeps empty */
    unsigned pinned;   /* the most counters that leases pin at one time */
    unsigned flexible; /* the most counters that flexible leases want at one time */
    unsigned free;
    bool recorder_is_pinned; /* a pin or a hold has the branch recorder */
    unsigned filters;        /* the most branch filters that flexible leases want at one time */
};

int admit_survey(const struct pool_demand *input, struct class_usage **usages, size_t *n);

/* SPDX-License-Identifier: MIT */
/* The fence: has the kernel refuse hardware events to all but the broker and those under a hold. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/cpuset.h"
#include "daemon/base/fault.h"

/* Whom a hold lets through. A field that does not apply is 0. */
struct pass {
    uint64_t lease;
    pid_t owner;     /* the process that asked for the hold */
    pid_t target;    /* the process that it is on */
    uint64_t cgroup; /* the id of the cgroup that it is on */
    /* Of a detached hold on CPUs, which has no process to stand for it: open to anyone. */
    const struct cpuset *cpus;
};

struct fence;

struct fence_ops {
    /* Starts or stops refusing the events of one PMU. */
    int (*cover)(struct fence *fence, uint32_t type, bool on);

    int (*admit)(struct fence *fence, const struct pass *pass, struct fault *fault);

    /* Harmless for a lease that was never admitted. */
    void (*expel)(struct fence *fence, uint64_t lease);

    void (*free)(struct fence *fence);
};

struct fence {
    const struct fence_ops *ops;
};

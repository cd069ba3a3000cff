/* SPDX-License-Identifier: MIT */
/* The fence: has the kernel refuse hardware events to all but the broker and those under a hold. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"
#include "proto/cpuset.h"

/* Whom a hold lets through. A field that does not apply is 0. */
struct lsm_exemption {
    uint64_t lease;
    pid_t owner;     /* the process that asked for the hold */
    pid_t target;    /* the process that it is on */
    uint64_t cgroup; /* the id of the cgroup that it is on */
    /* Of a detached hold on CPUs, which has no process to stand for it: open to anyone. */
    const struct cpuset *cpus;
};

struct lsm;

struct lsm_ops {
    /* Starts or stops refusing the events of one PMU. */
    int (*protect)(struct lsm *lsm, uint32_t type, bool on);

    int (*allow)(struct lsm *lsm, const struct lsm_exemption *exemption, struct errmsg *errmsg);

    /* Harmless for a lease that was never admitted. */
    void (*remove)(struct lsm *lsm, uint64_t lease);

    void (*free)(struct lsm *lsm);
};

struct lsm {
    const struct lsm_ops *ops;
};

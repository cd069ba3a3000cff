/* SPDX-License-Identifier: MIT */
/*
 * A BPF LSM program that makes the kernel refuse hardware events to all but the broker and holds.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/errmsg.h"
#include "proto/cpuset.h"

/* The processes and events that one hold exempts. A field that does not apply is 0. */
struct lsm_exemption {
    uint64_t lease;
    pid_t owner;     /* the process that asked for the hold */
    pid_t target;    /* the process that the hold is on */
    uint64_t cgroup; /* the id of the cgroup that the hold is on */
    /* A detached hold belongs to no process, so anyone may open CPU-wide events on its CPUs. */
    const struct cpuset *cpus;
};

struct lsm;

struct lsm_ops {
    /* Starts or stops refusing the events of one PMU. */
    int (*protect)(struct lsm *lsm, uint32_t type, bool on);

    int (*allow)(struct lsm *lsm, const struct lsm_exemption *exemption, struct errmsg *errmsg);

    /* Ends a lease's exemption, if the lease has one. */
    void (*remove)(struct lsm *lsm, uint64_t lease);

    void (*free)(struct lsm *lsm);
};

struct lsm {
    const struct lsm_ops *ops;
};

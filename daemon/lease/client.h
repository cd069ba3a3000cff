/* SPDX-License-Identifier: MIT */
/* Whoever asks for leases, as the broker sees them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/fault.h"
#include "daemon/base/list.h"
#include "daemon/lease/rights.h"
#include "pmuclient.h"

struct lease;

/* What rules match on, as it was when the client connected. Its leases keep it alive. */
struct membership {
    unsigned references;
    char *cgroup; /* its path in the v2 hierarchy, or NULL */
    size_t n_groups;
    gid_t groups[];
};

struct identity {
    uid_t uid;
    gid_t gid;
    pid_t pid;
    char command[64];
    uint64_t capabilities;
    uint64_t users;                /* its user namespace; 0 is the broker's */
    bool shares_pids;              /* it is in the broker's pid namespace */
    bool is_root;                  /* uid 0, in both of the broker's namespaces */
    struct membership *membership; /* NULL if its rights are fixed */

    /* From the rules. */
    unsigned rights; /* enum right */
    unsigned gated;  /* the rights that it would have as a member of the gate's group */
    uint32_t weight;
    int32_t max_priority;
    bool is_limited;
    int64_t limits[LIMITS];
};

/* Neither callback may call back into the broker. */
struct client {
    struct identity identity;
    struct list leases;

    /* The outcome of the request that carried `tag`: a lease, or an errno and its sentence. */
    void (*answer)(struct client *client, uint32_t tag, struct lease *lease, int error,
                   const struct fault *fault);
    void (*notify)(struct client *client, const struct pmuc_notice *notice);
};

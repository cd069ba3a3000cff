/* SPDX-License-Identifier: MIT */
/* Whoever asks for leases, as the broker sees them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/errmsg.h"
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

#define ACCOUNT_OF_CONTAINER (UINT64_C(1) << 62)

struct identity {
    uid_t uid;
    gid_t gid;
    pid_t pid;
    char command[64];
    uint64_t capabilities;
    uint64_t users;   /* its user namespace; 0 is the broker's */
    bool shares_pids; /* it is in the broker's pid namespace */
    bool is_root;     /* uid 0, in both of the broker's namespaces */
    /* Whose quotas and share it draws on, unless that is its uid's; see identity_account(). */
    uint64_t account;
    struct membership *membership; /* NULL if its rights are fixed */

    /* From the rules. */
    unsigned rights; /* enum right */
    unsigned gated;  /* the rights that it would have as a member of the gate's group */
    uint32_t weight;
    int32_t max_priority;
    bool is_limited;
    int64_t limits[LIMITS];
};

/* A uid or, with ACCOUNT_OF_CONTAINER, a number for a container that root started. */
static inline uint64_t identity_account(const struct identity *identity)
{
    return identity->account ? identity->account : identity->uid;
}

/* Neither callback may call back into the broker. */
struct client {
    struct identity identity;
    struct list leases;

    /* The outcome of the request that carried `tag`: a lease, or an errno and its sentence. */
    void (*answer)(struct client *client, uint32_t tag, struct lease *lease, int error,
                   const struct errmsg *errmsg);
    void (*notify)(struct client *client, const struct pmuc_notice *notice);
};

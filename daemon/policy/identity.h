/* SPDX-License-Identifier: MIT */
/*
 * Policy decides what a client may do. The broker is privileged, so the kernel checks nothing on a
 * client's behalf.
 *
 * This header says who a client is. rules.h gives an identity its rights and limits, check.h tests
 * a request against the rights, and quota.h counts usage against the limits.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/policy/rights.h"

/* A client's groups and cgroup, as they were when it connected. Its leases hold references. */
struct membership {
    unsigned references;
    char *cgroup; /* the path in the v2 hierarchy, or NULL */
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
    uint64_t user_ns;              /* the client's user namespace; 0 is the broker's */
    bool shares_pids;              /* the client is in the broker's pid namespace */
    bool is_root;                  /* uid 0, in the broker's own user and pid namespaces */
    uint64_t account;              /* see identity_account(); 0 stands for the uid */
    struct membership *membership; /* NULL if no rule can change the rights */

    /* rules_assign() fills in these. */
    unsigned rights;       /* enum right */
    unsigned group_rights; /* the rights that joining PARANOID_GROUP would add */
    uint32_t weight;
    int32_t max_priority;
    bool is_limited;
    int64_t limits[LIMITS];
};

/* An account has a quota and a fair share. It is a uid, or a container that root started. */
static inline uint64_t identity_account(const struct identity *identity)
{
    return identity->account ? identity->account : identity->uid;
}

/* Returns whether the client is in another user or pid namespace than the broker. */
bool identity_is_contained(const struct identity *identity);

/* Returns the path of the client's cgroup, or "" if that is unknown. */
const char *identity_cgroup(const struct identity *identity);

/* Returns whether `viewer` may see the leases of `owner`. */
bool identity_may_see(const struct identity *viewer, const struct identity *owner);

/* Both accept NULL. */
void membership_take(struct membership *membership);
void membership_release(struct membership *membership);

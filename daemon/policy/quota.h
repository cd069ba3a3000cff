/* SPDX-License-Identifier: MIT */
/*
 * What each user costs the broker, over all their connections and leases.
 *
 * A charge lives in the object that it pays for, and is refunded when that object is freed. Root
 * has a quota too, which only the broker's own descriptor limit bounds.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/errmsg.h"
#include "daemon/base/table.h"
#include "daemon/policy/identity.h"

enum {
    QUEUED_MAX = 64,         /* a user's queued requests; every change retries them all */
    NESTED_MAX = 128,        /* a user's leases on one pool that count the same task */
    CGROUP_ENTRIES_MAX = 64, /* a user's cgroups that have kernel events on one pool */
    CPU_DEBTS = 64,
};

struct user_quotas {
    struct table by_user;
    struct budget descriptors;      /* for all leases and connections together */
    struct budget user_descriptors; /* the part of `descriptors` that is not kept for root */

    /* Event loop time that disconnected users still owe, so that reconnecting does not clear it. */
    struct cpu_debt {
        uint64_t key, busy_until;
    } debts[CPU_DEBTS];
};

struct user_quota {
    struct table_entry entry;
    unsigned references;
    struct budget budgets[LIMITS]; /* used only for the limits that are amounts */
    uid_t uid;
    size_t shared_descriptors; /* the descriptors of shared CPU-wide groups that the user reads */
    unsigned queued;
    unsigned deferred_closes;  /* descriptors from this user that are still being closed */
    uint64_t busy_until;       /* until then, the user is over their share of event loop time */
    uint64_t refreshing_until; /* like `busy_until`, for refreshing the user's shared pages */
};

void user_quotas_init(struct user_quotas *quotas);

/* `limit` is RLIMIT_NOFILE. The broker keeps back enough descriptors to go on answering. */
void user_quotas_limit_descriptors(struct user_quotas *quotas, size_t limit, size_t n_cpus);

/* Returns a reference to the quota of an identity's account, or NULL when out of memory. */
struct user_quota *user_quotas_take(struct user_quotas *quotas, const struct identity *identity);

/* Accepts NULL. The last release asserts that every charge has been refunded. */
void user_quotas_release(struct user_quotas *quotas, struct user_quota *quota);

/* Sets the quota's limits to those of the identity. */
void user_quota_follow(struct user_quota *quota, const struct identity *identity);

/* Returns the limit on `shared_descriptors`. */
size_t user_quota_shared_limit(const struct user_quota *quota);

/* Fails with -EDQUOT, or with -EMFILE if the broker itself is short. `errmsg` may be NULL. */
int user_quota_charge(struct user_quota *quota, enum limit limit, size_t n, struct errmsg *errmsg);
void user_quota_refund(struct user_quota *quota, enum limit limit, size_t n);

/* Returns a limit's key in the configuration, such as "max_leases". */
const char *limit_key(enum limit limit);

/* Records that a request took `time` of the event loop. */
void user_quota_spend_time(struct user_quota *quota, uint64_t time, uint64_t now);

/* Returns how long the user's next request must wait, which is 0 for a user within their share. */
uint64_t user_quota_delay(const struct user_quota *quota, uint64_t now);

/* SPDX-License-Identifier: MIT */
/*
 * What one user costs the broker, over all their connections and leases.
 *
 * A charge lives in the object that it pays for, and is refunded when that goes. Root has a ledger
 * too, with no limit but the broker's own descriptors.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/base/table.h"
#include "daemon/lease/client.h"

enum {
    QUEUED_MAX = 64, /* a user's requests in the queue, each of which is retried at every change */
    DEBTORS = 64,
    NESTED_MAX = 128,     /* leases on one pool that count the same task */
    CGROUP_BIDS_MAX = 64, /* a user's cgroups that have events of their own on one pool */
};

struct ledgers {
    struct table by_user;
    struct budget descriptors; /* all that leases and connections may have */
    struct budget commons;     /* the part of those that is not kept for root */

    /* The loop time of ledgers that have closed, so that connecting again does not wipe it out. */
    struct debtor {
        uint64_t key, busy_until;
    } debtors[DEBTORS];
};

struct ledger {
    struct table_entry entry;
    unsigned references;
    struct budget budgets[LIMITS]; /* those that are amounts */
    uid_t uid;
    size_t shared_descriptors; /* of the CPU-wide groups that its leases draw on */
    unsigned queued;
    unsigned disposals;        /* closes of descriptors that it has passed, under way */
    uint64_t busy_until;       /* when the loop time that it has used will have been paid for */
    uint64_t refreshing_until; /* likewise, for its pages */
};

void ledgers_init(struct ledgers *ledgers);

/* `limit` is the process's. Keeps back what the broker needs to go on answering. */
void ledgers_limit_descriptors(struct ledgers *ledgers, size_t limit, size_t n_cpus);

/* NULL when out of memory. */
struct ledger *ledgers_take(struct ledgers *ledgers, const struct identity *identity);

/* Accepts NULL. The last release asserts that everything has been refunded. */
void ledgers_release(struct ledgers *ledgers, struct ledger *ledger);

/* Its limits become those of this identity. */
void ledger_follow(struct ledger *ledger, const struct identity *identity);

/* The most that it may have in `shared_descriptors`. */
size_t ledger_shared_limit(const struct ledger *ledger);

/* -EDQUOT, or -EMFILE if it is the broker that is short. `errmsg` may be NULL. */
int ledger_charge(struct ledger *ledger, enum limit limit, size_t n, struct errmsg *errmsg);
void ledger_refund(struct ledger *ledger, enum limit limit, size_t n);

/* The key in the configuration, such as "max_leases". */
const char *limit_key(enum limit limit);

/* A request took `time` of the event loop. */
void ledger_spend_time(struct ledger *ledger, uint64_t time, uint64_t now);

/* How long its next request must wait; 0 unless it has been using more than its part. */
uint64_t ledger_delay(const struct ledger *ledger, uint64_t now);

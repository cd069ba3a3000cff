/* SPDX-License-Identifier: MIT */
/*
 * What the arbiter is told: one pool, and every lease's bid for it.
 *
 * The arbiter makes no system call and reads no clock. The same market gets the same answer.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "daemon/arbiter/load.h"
#include "proto/cpuset.h"

enum bid_mode {
    BID_FLEXIBLE,
    BID_PINNED,
    BID_HOLD,  /* room that even flexible events must leave empty */
    BID_TAKEN, /* no lease: counters that an outsider has pinned */
};

enum bid_standing {
    BID_GRANTED,
    BID_QUEUED,
};

/* One group of events, which run together or not at all. */
struct claim {
    struct load load;
    struct load pack; /* flexible: the whole kernel group that it is part of */
    uint64_t key;     /* CPU-wide claims with the same key use the same counters; 0 is no key */

    /* Carried from one plan to the next. */
    double credit;
    double owed;
    bool was_on;

    double share; /* from the plan: the least fraction of time it is due on any CPU */
};

struct bid {
    uint64_t lease; /* lower is older; 0 if it is no lease's */
    enum bid_mode mode;
    enum bid_standing standing;
    struct cpuset cpus;

    /*
     * A task bid is on a CPU only while its task is, so it meets only the task bids above and
     * below it. It is switched on all its CPUs at once.
     */
    bool on_task;
    /* Likewise for a cgroup, except that it is switched on each CPU by itself. */
    bool in_cgroup;
    struct bid *parent; /* the innermost other bid of its sort that counts wherever this one does */

    struct claim *claims;
    size_t n_claims;

    int32_t priority;
    bool preemptible;

    uint64_t user; /* whose share it is part of */
    uint32_t user_weight;
    uint32_t weight;
    uint32_t min_share; /* percent */
    unsigned pressure;  /* counters that unseen flexible outsiders seem to take from it */
    bool frozen;        /* leave its claims as they are in the next slice */

    /* From the plan. */

    /* Where it is preempted or, if it is flexible, where a claim is starved. */
    struct cpuset denied;
    bool is_denied;   /* anywhere */
    bool contended;   /* not all of it runs all the time */
    bool rotates;     /* contended, but all of it stays enabled, for the kernel to rotate */
    bool meets_pins;  /* a task's pin can displace it */
    unsigned room;    /* general counters for flexible events where it has the fewest */
    struct load firm; /* what occupies the other counters there */

    bool blamed; /* from a refusal: it is in the way */

    size_t index; /* the arbiter's scratch */
};

static inline bool bid_is_cpu_wide(const struct bid *bid)
{
    return !bid->on_task && !bid->in_cgroup;
}

/* True of a bid and itself, too. */
static inline bool bid_descends_from(const struct bid *bid, const struct bid *ancestor)
{
    while (bid && bid != ancestor)
        bid = bid->parent;
    return bid;
}

struct market {
    const struct counter_model *model;
    struct cpuset cpus;
    bool by_open;      /* counters are taken at open, so nothing displaces a flexible event */
    bool slices_all;   /* leave nothing to the kernel's rotation, which is slower than ours */
    unsigned floor;    /* general counters that pins and holds may not take */
    struct bid **bids; /* those of no lease first, then by age */
    size_t n_bids;
};

/* SPDX-License-Identifier: MIT */
/*
 * Weighted max-min fairness in one scene: between users, then between a user's leases, then evenly
 * between a lease's groups. The currency is counter-time. A shared group is paid for once, and
 * counts in full for everyone who has it.
 */
#pragma once

#include "daemon/arbiter/bid.h"

/* One claim's wish for one of the groups that take turns. */
struct wish {
    const struct bid *bid;
    size_t group;
};

struct contest {
    double room;          /* counters to share out */
    const unsigned *cost; /* counters, by group */
    double *share;        /* the result, by group: the fraction of time it should run */
    size_t n_groups;
    struct wish *wishes; /* reordered */
    size_t n_wishes;
};

int contest_settle(const struct contest *contest);

/* SPDX-License-Identifier: MIT */
/*
 * Weighted max-min fairness on one scarce resource: between users, then between a user's leases,
 * then evenly between a lease's groups. The currency is counter-time. A shared group is paid for
 * once, and counts in full for everyone who has it.
 */
#pragma once

#include "daemon/arbiter/bid.h"

/* Switching costs a little time, so a minimum share is planned with a margin. */
#define MIN_SHARE_MARGIN 1.03

/* One claim's wish for one of the groups that take turns. */
struct wish {
    const struct bid *bid;
    size_t group;
    double limit; /* the fraction of time that other scarce resources allow the group */
};

struct contest {
    double room;          /* counters or registers to share out */
    const unsigned *cost; /* by group; above 0 for each that is wished for */
    double *share;        /* the result, by group: the fraction of time it should run */
    size_t n_groups;
    struct wish *wishes; /* reordered */
    size_t n_wishes;
};

int contest_settle(const struct contest *contest);

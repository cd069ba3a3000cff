/* SPDX-License-Identifier: MIT */
/*
 * Weighted max-min fairness on one scarce resource. Counter time is divided between users, then
 * between each user's leases, then evenly between each lease's groups. A shared group uses the
 * resource once, and counts in full towards every lease that has it.
 */
#pragma once

#include "daemon/arbiter/demand.h"

/* Switching costs a little time, so a minimum share is planned with a margin. */
#define MIN_SHARE_MARGIN 1.03

/* One lease's request for one of the multiplexed groups. */
struct share_request {
    const struct demand *demand;
    size_t group;
    double limit; /* the fraction of time that other scarce resources allow the group */
};

struct share_problem {
    double room;          /* counters or registers to share out */
    const unsigned *cost; /* by group; above 0 for each requested group */
    double *share;        /* the result, by group: the fraction of time it should run */
    size_t n_groups;
    struct share_request *requests; /* share_solve() sorts these */
    size_t n_requests;
};

int share_solve(const struct share_problem *problem);

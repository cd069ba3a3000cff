/* SPDX-License-Identifier: MIT */
/* What policy can give a client, and what it can limit. */
#pragma once

#include <stdint.h>

enum right {
    RIGHT_OWN_TASKS = 1 << 0,
    RIGHT_ANY_TASK = 1 << 1,
    RIGHT_SYSTEM = 1 << 2,
    RIGHT_KERNEL = 1 << 3,
    RIGHT_TRACEPOINTS = 1 << 4,
    RIGHT_RAW = 1 << 5,
    RIGHT_UNCORE = 1 << 6,
    RIGHT_HOLD = 1 << 7,
    RIGHT_SAMPLING = 1 << 8,
    RIGHT_ADMIN = 1 << 9,
    RIGHT_ANY_CGROUP = 1 << 10,
    RIGHT_DISPLACE = 1 << 11,
    RIGHTS_ALL = (1 << 12) - 1,
};

/*
 * Each is for all of a user's connections together, except the lease time, the sample rate and the
 * priority.
 */
enum limit {
    LIMIT_PINNED, /* counters in pins, holds and minimum shares, on one CPU at one time */
    LIMIT_LEASES,
    LIMIT_CONNECTIONS,
    LIMIT_LEASE_TIME, /* nanoseconds */
    LIMIT_DESCRIPTORS,
    LIMIT_MEMORY,      /* bytes */
    LIMIT_SAMPLE_RATE, /* in a second, on a CPU */
    LIMIT_PRIORITY,    /* the highest; may be negative */
    LIMIT_WEIGHT,      /* the user's, against other users; 1 to 10000 */
    LIMITS,
};

#define UNLIMITED INT64_MAX

/* A right's word in the configuration, such as "own-tasks". */
const char *right_name(enum right right);

/* SPDX-License-Identifier: MIT */
/* The rights that a rule can give a client, and the limits that it can set. */
#pragma once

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
    RIGHT_LABEL_CGROUPS = 1 << 12,
    RIGHTS_ALL = (1 << 13) - 1,
};

/*
 * A limit covers all of a user's connections together. The lease time, the sample rate and the
 * priority apply to each lease.
 */
enum limit {
    LIMIT_PINNED, /* counters in pins, holds and minimum shares, on one CPU at one time */
    LIMIT_LEASES,
    LIMIT_CONNECTIONS,
    LIMIT_LEASE_TIME, /* nanoseconds */
    LIMIT_DESCRIPTORS,
    LIMIT_MEMORY,      /* bytes */
    LIMIT_SAMPLE_RATE, /* samples in a second on one CPU */
    LIMIT_PRIORITY,    /* the highest priority allowed; may be negative */
    LIMIT_WEIGHT,      /* the user's weight against other users; 1 to 10000 */
    LIMITS,
};

#define UNLIMITED INT64_MAX

/* Returns a right's name in the configuration, such as "own-tasks". */
const char *right_name(enum right right);

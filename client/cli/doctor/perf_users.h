/* SPDX-License-Identifier: MIT */
/* Finds in /proc the processes, other than the broker, that have perf events open. */
#pragma once

#include "client/cli/doctor/broker_probe.h"

struct perf_user {
    pid_t pid;
    uid_t uid;
    char command[64];
    unsigned events;
    uint64_t hold; /* the id of the hold that covers the process, or 0 */
};

struct perf_users {
    struct perf_user *items;
    size_t count;
    size_t n_unseen; /* processes whose descriptors the caller may not list */
    int error;       /* a negative errno, if /proc could not be listed */
};

/* The caller frees `items`. */
void perf_users_find(struct perf_users *perf_users, const struct broker_probe *broker);

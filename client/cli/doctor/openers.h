/* SPDX-License-Identifier: MIT */
/* The processes, other than the broker, that have perf events open. From /proc. */
#pragma once

#include "client/cli/doctor/contact.h"

struct opener {
    pid_t pid;
    uid_t uid;
    char command[64];
    unsigned events;
    uint64_t hold; /* the lease that it is under, or 0 */
};

struct openers {
    struct opener *items;
    size_t count;
    size_t n_unseen; /* processes whose descriptors are closed to the caller */
    int error;       /* a negative errno, if /proc could not be listed */
};

void openers_find(struct openers *openers, const struct contact *broker);
void openers_clear(struct openers *openers);

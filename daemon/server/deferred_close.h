/* SPDX-License-Identifier: MIT */
/*
 * Closes descriptors that a client has passed or written to. Such a close can wait for a FUSE
 * server, for a lingering socket, or while gigabytes are freed, so it runs on another thread.
 */
#pragma once

#include "daemon/policy/quota.h"
#include "daemon/server/background.h"

enum {
    DEFERRED_CLOSES_MAX = 8, /* the server takes no packets from a user who has this many */
};

/* Takes over the descriptors. `quota` is the user's, or NULL. */
void deferred_close_start(struct background *background, struct user_quotas *quotas,
                          struct user_quota *quota, const int *fds, size_t n);

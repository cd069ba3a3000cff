/* SPDX-License-Identifier: MIT */
/* Fetches the broker's status in a thread, so that a broker that hangs cannot freeze the keys. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct poll_result {
    struct pmuc_snapshot *status; /* NULL if the broker could not be asked */
    char errmsg[512];             /* and then, why */
    char machine[64];             /* of a simulated broker, else "" */
};

/*
 * Gives a descriptor that polls readable when there is news, or a negative errno. The feed lasts as
 * long as the process, since a call to a broker that hangs cannot be ended.
 */
int poller_start(const char *socket, uint64_t interval_ns);

/* Replaces `news`, and frees its status, if there is something newer. */
bool poller_take(struct poll_result *result);

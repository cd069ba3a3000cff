/* SPDX-License-Identifier: MIT */
/* Fetches the broker's status in a thread, so that a broker that hangs cannot freeze the keys. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct poll_result {
    struct pmuc_snapshot *status; /* NULL if the broker could not be asked */
    char errmsg[512];             /* why `status` is NULL */
    char machine[64];             /* the simulated machine's name, else "" */
};

/*
 * Returns a descriptor that polls readable when there is a new result, or a negative errno. The
 * thread is never stopped, since a call to a hung broker cannot be cancelled.
 */
int poller_start(const char *socket, uint64_t interval_ns);

/* If there is a newer result, frees result->status, replaces `*result` and returns true. */
bool poller_take(struct poll_result *result);

/* SPDX-License-Identifier: MIT */
/* Decodes and serves each request. A refusal gets a reply, and a protocol error a disconnect. */
#pragma once

#include "daemon/server/peer.h"

struct packet {
    const uint8_t *bytes;
    size_t length;
    pid_t sender;
    int fd; /* borrowed, or -1 */
    bool too_long;
    bool is_fatal; /* serving the request has crashed the broker more than once */
    bool fd_lost;  /* a descriptor was sent, and the broker had no room for it */
};

/*
 * Returns -EINPROGRESS if the request must wait for the event tables, and otherwise 0. A request to
 * reload only sets the peer's `reload_id`, and the caller starts the reload.
 */
int requests_dispatch(struct peer *peer, const struct packet *packet);

/* Returns true for a read whose answer cannot depend on processes that have just exited. */
bool requests_is_quick(const struct peer *peer, const struct packet *packet);

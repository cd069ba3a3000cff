/* SPDX-License-Identifier: MIT */
/* What each request does. A refusal gets a reply; a breach of the protocol, a disconnect. */
#pragma once

#include "daemon/server/peer.h"

struct packet {
    const uint8_t *bytes;
    size_t length;
    pid_t sender;
    int fd; /* borrowed, or -1 */
    bool too_long;
    bool fd_lost; /* one was sent, and the broker had no room for it */
};

void requests_dispatch(struct peer *peer, const struct packet *packet);

/* True of a read whose answer does not depend on who has died since the last turn. */
bool requests_is_quick(const struct peer *peer, const struct packet *packet);

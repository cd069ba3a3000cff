/* SPDX-License-Identifier: MIT */
/*
 * Closing descriptors that a client has had a hand in. A close can wait for a FUSE server, for a
 * lingering socket, or while gigabytes are freed, so it is done away from the event loop.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct peer;

/* Takes the descriptors. */
void peer_dispose(struct peer *peer, const int *fds, size_t n);

/* Its user has so many closes under way that no more packets should be taken. */
bool peer_awaits_disposal(const struct peer *peer);

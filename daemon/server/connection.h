/* SPDX-License-Identifier: MIT */
/* Receives one packet per event loop iteration, and throttles users who take too much time. */
#pragma once

#include "daemon/server/turn.h"

/* Serves a connected socket, which it takes over. */
void server_add_peer(struct server *server, int fd);

/* Does the same for a peer whose identity and quota the caller fills in. Returns NULL on failure.
 */
struct peer *server_new_peer(struct server *server, int fd);

/* Returns the pid that sent the request in the exchange, and gets the request's descriptors. */
pid_t exchange_read_extras(struct exchange *exchange, int fds[PASSED_MAX], size_t *n);

/* Serves the request in the exchange, which this process or an earlier one has received. */
void server_serve_received(struct server *server, struct peer *peer);

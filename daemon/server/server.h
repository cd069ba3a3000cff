/* SPDX-License-Identifier: MIT */
/*
 * The server layer owns the sockets, the peers and the event loop around a broker.
 *
 * connection.c receives a packet, requests.c decodes it and calls the broker, and reply.c writes
 * the answer. turn.c has the work that comes before and after each packet.
 */
#pragma once

#include "daemon/server/turn.h"

int server_new(struct server **server, struct broker *broker, struct errmsg *errmsg);

/* Accepts connections on an open listener, which it takes over. */
int server_listen(struct server *server, const struct listener *listener, struct errmsg *errmsg);

/* Runs the broker's due work. Unless `is_timer`, this also polls the backend's descriptors. */
void server_wake(struct server *server, bool is_timer);

/* Disconnects everyone. Accepts NULL. */
void server_free(struct server *server);

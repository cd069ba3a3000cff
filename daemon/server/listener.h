/* SPDX-License-Identifier: MIT */
/* The listening socket, and the lock that makes it one broker's. */
#pragma once

#include "daemon/server/server.h"

/* Takes over a stale socket. -EADDRINUSE if a broker is listening there. */
int listener_new(struct listener **listener, struct server *server, const char *path,
                 struct fault *fault);

/* Removes the socket. Accepts NULL. */
void listener_free(struct listener *listener);

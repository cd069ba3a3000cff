/* SPDX-License-Identifier: MIT */
/* The listening socket, and the lock that makes it one broker's. */
#pragma once

#include "daemon/server/server.h"

/*
 * Uses the socket that a service manager has passed in. Otherwise makes one at `path`, taking over
 * a stale one; -EADDRINUSE if a broker is listening there.
 */
int listener_new(struct listener **listener, struct server *server, const char *path,
                 struct errmsg *errmsg);

const char *listener_path(const struct listener *listener);

/* The socket's directory if it had to be made, else NULL. */
const char *listener_own_directory(const struct listener *listener);

/* Removes the socket if it still may. Accepts NULL. */
void listener_free(struct listener *listener);

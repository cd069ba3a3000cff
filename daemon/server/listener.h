/* SPDX-License-Identifier: MIT */
/* The listening socket, and the lock file that keeps a second broker from using its path. */
#pragma once

#include "daemon/base/errmsg.h"

struct listener;

/*
 * Uses the socket that systemd has passed in. Otherwise creates one at `path`, replacing a stale
 * one. Fails with -EADDRINUSE if a broker is listening there.
 */
int listener_new(struct listener **listener, const char *path, struct errmsg *errmsg);
int listener_fd(const struct listener *listener);
const char *listener_path(const struct listener *listener);

/* Returns the socket's directory if the broker had to create it, and otherwise NULL. */
const char *listener_own_directory(const struct listener *listener);

/* Removes the socket if the broker still has the right to. Accepts NULL. */
void listener_free(struct listener *listener);

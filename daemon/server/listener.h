/* SPDX-License-Identifier: MIT */
/* The listening socket, and the lock file that keeps a second broker from using its path. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "daemon/base/errmsg.h"

struct listener {
    struct sockaddr_un address;
    char directory[sizeof(
        struct sockaddr_un)]; /* the socket's directory, if `made_directory` is set */
    bool made_directory, is_bound;
    int fd, lock_fd;
    char lock_path[sizeof(struct sockaddr_un) + sizeof ".lock"];
};

/*
 * Uses the socket that systemd has passed in. Otherwise creates one at `path`, replacing a stale
 * one. Fails with -EADDRINUSE if a broker is listening there. Close it even on failure.
 */
int listener_open(struct listener *listener, const char *path, struct errmsg *errmsg);

/* Removes the socket if the broker still has the right to. */
void listener_close(struct listener *listener);

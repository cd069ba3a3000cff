/* SPDX-License-Identifier: MIT */
/* Who is at the other end of a socket. */
#pragma once

#include "daemon/lease/client.h"

/* The ids of the process that connected, as the kernel recorded them. */
int identity_read(struct identity *identity, int socket_fd);

/*
 * Pins that process with a pidfd, and finds its name, its namespaces and its rights.
 * `sent_pidfd` is the one that it offered, borrowed, or -1.
 */
int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      bool is_private, struct fault *fault);

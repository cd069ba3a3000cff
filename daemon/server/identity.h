/* SPDX-License-Identifier: MIT */
/* Who is at the other end of a socket. */
#pragma once

#include "daemon/lease/broker.h"

/* The ids and groups of the process that connected, as the kernel recorded them. */
int identity_read(struct identity *identity, int socket_fd);

/*
 * Pins that process with a pidfd, and finds its name, namespaces and cgroup. `sent_pidfd` is the
 * one that it offered, borrowed, or -1.
 */
int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      struct fault *fault);

/* Finds what can be known of it by its number alone, which is enough to choose a quota. */
void identity_guess(struct identity *identity);

/*
 * Looks whether the machine forbids unprivileged counting. With `afresh`, also looks the group up
 * again.
 */
void gate_update(struct gate *gate, bool afresh);

/* SPDX-License-Identifier: MIT */
/* Who is at the other end of a socket. */
#pragma once

#include "daemon/lease/broker.h"
#include "daemon/pmu/cgroups.h"

/* The ids and groups of the process that connected, as the kernel recorded them. */
int identity_read(struct identity *identity, int socket_fd);

/*
 * Pins that process with a pidfd, and finds its name, namespaces and cgroup. `sent_pidfd` is the
 * one that it offered, borrowed, or -1.
 */
int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      struct errmsg *errmsg);

/* Finds what can be known of it by its number alone, which is enough to choose a quota. */
void identity_guess(struct identity *identity);

/* Asks the name service, which may be slow. */
void gate_find_group(struct gate *gate);

/* A container that root started has an account of its own; one that a user started has theirs. */
void identity_find_account(struct identity *identity, struct cgroups *cgroups);

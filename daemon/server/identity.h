/* SPDX-License-Identifier: MIT */
/* Finds out who is at the other end of a socket. */
#pragma once

#include "daemon/pmu/cgroups.h"
#include "daemon/policy/rules.h"

/* Reads the ids and groups of the process that connected, as the kernel recorded them. */
int identity_read(struct identity *identity, int socket_fd);

/*
 * Opens a pidfd for that process, and finds its name, namespaces and cgroup. `sent_pidfd` is the
 * pidfd that the client sent, borrowed, or -1.
 */
int identity_complete(struct identity *identity, int socket_fd, int sent_pidfd, int *pidfd,
                      struct errmsg *errmsg);

/* Reads /proc by pid alone, before the greeting. That is enough to choose a quota. */
void identity_guess(struct identity *identity);

/* Looks the group up through NSS, which may be slow. */
void paranoid_group_find(struct paranoid_group *paranoid_group);

/* A container that root started has its own account. Any other uses its starter's account. */
void identity_find_account(struct identity *identity, struct cgroups *cgroups);

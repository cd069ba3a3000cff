/* SPDX-License-Identifier: MIT */
/* Pidfds, which name a process to a broker in another pid namespace, and survive pid reuse. */
#pragma once

#include "pmuclient.h"

/* The calling process's pidfd, or -1 where the kernel or a sandbox gives none. */
int target_open_self(void);

/*
 * Gives the directory of the cgroup that `request` aims at, or its process's pidfd, or -1 likewise.
 * Fails if there is no such target.
 */
int target_open(const struct pmuc_request *request, int *fd);

/* SPDX-License-Identifier: MIT */
/*
 * A request's target goes to the broker as a descriptor: a pidfd, or a cgroup's directory. Unlike a
 * number or a path, a descriptor is valid in any namespace and is safe from pid reuse.
 */
#pragma once

#include "pmuclient.h"

/* Returns a pidfd for the calling process, or -1 if the kernel or a sandbox does not allow one. */
int target_open_self(void);

/* Sets *fd to the target's descriptor, or to -1 if none can be had. Fails if the target is gone. */
int target_open(const struct pmuc_request *request, int *fd);

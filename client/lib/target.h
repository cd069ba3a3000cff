/* SPDX-License-Identifier: MIT */
/*
 * A request's target goes to the broker as a descriptor: a pidfd, or a cgroup's directory. Unlike a
 * number or a path, a descriptor is valid in any namespace and is safe from pid reuse.
 */
#pragma once

#include "pmuclient.h"

/* Returns a pidfd for the process, or -1, as when the kernel or a sandbox does not allow one. */
int process_open(pid_t pid);

/* Sets *fd to the target's descriptor, or to -1 if none can be had. Fails if the target is gone. */
int target_open(const struct pmuc_request *request, int *fd);

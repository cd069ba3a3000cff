/* SPDX-License-Identifier: MIT */
/* Pidfds, which name a process to a broker in another pid namespace, and survive pid reuse. */
#pragma once

#include "pmuclient.h"

/* The calling process's pidfd, or -1 where the kernel or a sandbox gives none. */
int target_open_self(void);

/* Gives the pidfd of the process that `request` aims at, or -1 likewise. Returns 0 or -ESRCH. */
int target_open(const struct pmuc_request *request, int *pidfd);

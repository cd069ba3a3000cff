/* SPDX-License-Identifier: MIT */
/* Forks the command under the seccomp filter, and holds it back before its exec. */
#pragma once

#include <signal.h>

#include "client/cli/common/child.h"
#include "client/cli/run/filter.h"

struct launch {
    char **argv;
    sigset_t signal_mask; /* the mask that pmuctl started with */
    struct fd_range range;
    bool masks_paranoid;

    /* launch_fork() fills in these. */
    struct child child;
    int listener;
    int mask_errno; /* why the paranoid level could not be masked, or 0 */
};

int launch_fork(struct launch *launch);

/* SPDX-License-Identifier: MIT */
/*
 * The process that holds the seccomp listener. Trapped calls fail once the listener is closed, so
 * the supervisor outlives `pmuctl run` for as long as the command's descendants do.
 */
#pragma once

#include "client/cli/run/launch.h"
#include "pmuclient.h"

struct run_options {
    const char *socket;
    struct pmuc_request request;
    bool is_native, is_strict;
};

/* The supervisor sends the parent the command's pid, or 0 if there is none, and later this. */
struct run_outcome {
    int wait_status; /* as waitpid(2) gives it */
    bool has_descendants;
};

/* All signals must be blocked. `channel` is a SOCK_SEQPACKET socket to the parent. */
_Noreturn void supervisor_main(const struct run_options *options, struct launch *launch,
                               int channel);

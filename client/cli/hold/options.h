/* SPDX-License-Identifier: MIT */
/* hold's command line. */
#pragma once

#include "client/cli/common/lease_flags.h"

struct hold_options {
    const char *socket;
    const char *count;
    const char *pmu;
    const char *cgroup;
    char *cpus, *events;
    int64_t pid;
    bool all_cpus;
    bool detach;
    struct lease_flags lease;

    /* Worked out from the above. */
    char **command; /* NULL if there is none */
    enum pmuc_scope scope;
    uint32_t counters;
};

/* 1 to go on, FLAGS_HELPED, or -EINVAL. Call hold_options_clear() whatever the result. */
int hold_options_parse(struct hold_options *options, const char *socket, int argc, char **argv);
void hold_options_clear(struct hold_options *options);

/* `command` is the pid of the forked command, or 0. */
struct pmuc_request hold_options_request(const struct hold_options *options, pid_t command);

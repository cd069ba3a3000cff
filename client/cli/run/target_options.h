/* SPDX-License-Identifier: MIT */
/* The part of the command line that stat and record share: events, a target and a lease. */
#pragma once

#include "client/cli/common/lease_flags.h"

struct target_options {
    const char *socket;
    char *events;
    char *cpus;
    char *processes;
    char *threads;
    char *each_cgroup;
    struct flag_uses cgroups; /* placed in `events` */
    bool all_cpus;
    bool no_inherit;
    struct lease_flags lease;

    /* Worked out from the above. */
    char **command;        /* NULL if there is none */
    enum pmuc_scope scope; /* of an event that is given no cgroup */
    pid_t *pids;           /* of -p or -t, each once */
    size_t n_pids;
};

void target_options_init(struct target_options *target, const char *socket);

/* After the flags, with the words that follow them. 0 or -EINVAL. */
int target_options_resolve(struct target_options *target, char **words);

void target_options_clear(struct target_options *target);

/* Whether the target is the command itself, rather than CPUs or other tasks. */
bool target_is_command(const struct target_options *target);

/* Whether -G or --for-each-cgroup is given. */
bool target_has_cgroups(const struct target_options *target);

/* The request for each target, less its pid or cgroup. Its events are NULL if none is given. */
struct pmuc_request target_options_request(const struct target_options *target);

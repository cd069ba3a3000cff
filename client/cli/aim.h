/* SPDX-License-Identifier: MIT */
/* The part of the command line that stat and record share: events, a target and a lease. */
#pragma once

#include "client/cli/lease_flags.h"

struct aim {
    const char *socket;
    char *events;
    char *cpus;
    char *processes;
    char *threads;
    char *each_cgroup;
    struct flag_marks cgroups; /* placed in `events` */
    bool all_cpus;
    bool no_inherit;
    struct lease_flags lease;

    /* Worked out from the above. */
    char **command;        /* NULL if there is none */
    enum pmuc_scope scope; /* of an event that is given no cgroup */
    pid_t *pids;           /* of -p or -t, each once */
    size_t n_pids;
};

void aim_init(struct aim *aim, const char *socket);

/* After the flags, with the words that follow them. 0 or -EINVAL. */
int aim_settle(struct aim *aim, char **words);

void aim_clear(struct aim *aim);

/* Whether the target is the command itself, rather than CPUs or other tasks. */
bool aim_is_command(const struct aim *aim);

/* Whether -G or --for-each-cgroup is given. */
bool aim_has_cgroups(const struct aim *aim);

/* The request for each target, less its pid or cgroup. Its events are NULL if none is given. */
struct pmuc_request aim_request(const struct aim *aim);

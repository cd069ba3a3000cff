/* SPDX-License-Identifier: MIT */
/* stat's command line. */
#pragma once

#include "client/cli/lease_flags.h"

struct stat_options {
    const char *socket;
    char *events;
    char *cpus;
    char *processes;
    char *threads;
    char *each_cgroup;
    struct flag_marks cgroups; /* placed in `events` */
    const char *attach;
    const char *separator;
    const char *output;
    uint64_t interval_ns;
    uint64_t timeout_ns;
    bool all_cpus;
    bool per_cpu;
    bool no_inherit;
    bool json;
    bool append;
    bool strict;
    struct lease_flags lease;

    /* Worked out from the above. */
    char **command;        /* NULL if there is none */
    enum pmuc_scope scope; /* of an event that is given no cgroup */
    pid_t *pids;           /* of -p or -t, each once */
    size_t n_pids;
    char *subject; /* what is counted, for the heading */
};

/* 1 to go on, FLAGS_HELPED, or -EINVAL. Call stat_options_clear() whatever the result. */
int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv);
void stat_options_clear(struct stat_options *options);

/* Whether the target is the command itself, rather than CPUs or other tasks. */
bool stat_options_count_command(const struct stat_options *options);

/* Whether -G or --for-each-cgroup is given. */
bool stat_options_count_cgroups(const struct stat_options *options);

/* The request for each target, less its pid or cgroup. */
struct pmuc_request stat_options_request(const struct stat_options *options);

/* SPDX-License-Identifier: MIT */
/* stat's command line. */
#pragma once

#include "client/cli/run/target_options.h"
#include "client/cli/stat/topology.h"

struct stat_options {
    struct target_options target;
    const char *attach;
    const char *separator;
    const char *output;
    uint64_t interval_ns;
    uint64_t timeout_ns;
    uint64_t delay_ns;
    int64_t repeat; /* 0: until a signal */
    int64_t interval_count;
    int64_t log_fd; /* or -1 */
    unsigned detail;
    bool aggr_flags[AGGR_SOCKET + 1]; /* as given */
    enum aggr_mode aggr;
    bool null;
    bool quiet;
    bool sync;
    bool ignored;
    bool per_cpu;
    bool json;
    bool append;
    bool strict;
    char *title;  /* what is counted, for the heading */
    char *events; /* those given or the default ones, and those of -d */
};

/* 1 to go on, FLAGS_HELPED, or -EINVAL. Call stat_options_clear() whatever the result. */
int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv);
void stat_options_clear(struct stat_options *options);

/*
 * Whether only whole CPUs are counted, while a command runs. The leases are then reserved stopped.
 */
bool stat_options_count_cpus(const struct stat_options *options);

/* The request for each target, less its pid or cgroup. */
struct pmuc_request stat_options_request(const struct stat_options *options);

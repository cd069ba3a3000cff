/* SPDX-License-Identifier: MIT */
/* The flags of `pmuctl stat`. */
#pragma once

#include "client/cli/measure/target_options.h"
#include "client/cli/stat/metric_set.h"
#include "client/cli/stat/topology.h"

struct stat_options {
    struct target_options target;
    struct metric_set metrics;
    const char *attach;
    const char *export_name;
    int64_t collect; /* the id, or 0 without --collect */
    const char *separator;
    const char *output;
    const char *control;
    const char *pre, *post;
    uint64_t interval_ns;
    uint64_t timeout_ns;
    uint64_t delay_ns; /* FLAG_FOREVER for -D -1 */
    int64_t repeat;    /* 0 repeats until a signal */
    int64_t interval_count;
    int64_t log_fd; /* -1 without --log-fd */
    unsigned detail;
    bool aggr_flags[AGGR_NODE + 1]; /* which of -A, --per-core and so on were given */
    enum aggr_mode aggr;
    bool detach;
    bool own_tasks;
    bool null;
    bool quiet;
    bool sync;
    bool ignored;
    bool per_cpu;
    bool json;
    bool append;
    bool strict;
    bool per_thread;
    bool summary, no_csv_summary;
    bool interval_clear;
    bool lists_runs; /* --table */
    bool no_scale;
    bool big_num, no_big_num;
    bool shows_core_on_threads; /* --percore-show-thread */
    bool transaction;
    bool hybrid_merge;
    bool is_simulated; /* the broker's machine is not this one */
    char *title;       /* what is counted, for the heading */
    char *events;      /* the given or default events, plus those of -d */
};

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. Call stat_options_clear() in every case. */
int stat_options_parse(struct stat_options *options, const char *socket, int argc, char **argv);
void stat_options_clear(struct stat_options *options);

/* Calls target_options_narrow(), and updates what depends on the target. */
void stat_options_narrow(struct stat_options *options, const struct pmuc_broker_info *broker);

/* Tells whether only whole CPUs are counted while a command runs. Such leases start stopped. */
bool stat_options_count_cpus(const struct stat_options *options);

/* Returns the request for every target, without a pid or cgroup. */
struct pmuc_request stat_options_request(const struct stat_options *options);

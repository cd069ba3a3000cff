/* SPDX-License-Identifier: MIT */
/* The flags that stat and record share: the events, the target, and the lease flags. */
#pragma once

#include "client/cli/common/lease_flags.h"
#include "client/cli/measure/rewrite.h"

struct target_options {
    const char *socket;
    char *events;
    char *cpus;
    char *processes;
    char *threads;
    char *each_cgroup;
    struct flag_uses cgroups; /* each -G, with its position in `events` */
    struct flag_uses filters; /* each --filter; lease_set_reserve() puts them in the requests */
    bool all_cpus;
    bool no_inherit;
    struct rewrite rewrite;
    struct lease_flags lease;

    /* The fields below are derived from the flags. */
    char **command;        /* NULL if no command is given */
    enum pmuc_scope scope; /* for events to which -G gives no cgroup */
    pid_t *pids;           /* from -p or -t, without repeats */
    size_t n_pids;
};

void target_options_init(struct target_options *target, const char *socket);

/* Checks the flags and derives the rest. `words` follow the flags. Returns 0 or -EINVAL. */
int target_options_resolve(struct target_options *target, char **words);

/* For a user who may not count whole CPUs, counts only the command on the CPUs of -C. Returns true
 * if it changed the target. */
bool target_options_narrow(struct target_options *target, const struct pmuc_broker_info *broker);

void target_options_clear(struct target_options *target);

/* Tells whether the target is the command itself, rather than CPUs or other tasks. */
bool target_is_command(const struct target_options *target);

/* Tells whether -G or --for-each-cgroup is given. */
bool target_has_cgroups(const struct target_options *target);

/* Returns the request for every target, without a pid or cgroup. `events` is NULL without -e. */
struct pmuc_request target_options_request(const struct target_options *target);

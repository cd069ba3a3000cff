/* SPDX-License-Identifier: MIT */
/* pmubrokerd's command line and environment. */
#pragma once

#include <limits.h>

#include "daemon/config/config.h"
#include "daemon/events/table_files.h"

struct options {
    const char *config;
    const char *socket;
    const char *state_directory; /* NULL for the default */
    const char *machine;         /* NULL for the real one */
    bool check_config, check_state, restore_rotation;
    int private_fd;
    struct table_search tables;
    char tables_beside[PATH_MAX]; /* where a build in the source tree has its tables */
};

/* Returns -1 if the daemon should start, and otherwise the exit status. */
int options_parse(struct options *options, int argc, char **argv);

/* Reads the file that was named or else, unless the broker is private, the default one. */
int options_load_config(const struct options *options, struct settings **config,
                        struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* The configuration files. pmubroker.conf(5) describes them. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"
#include "daemon/lease/settings.h"

#define CONFIG_DEFAULT_PATH PMUBROKER_SYSCONFDIR "/pmubroker/pmubroker.conf"

/* No rule both allows and denies a right. */
struct config {
    struct settings settings;
};

/*
 * Reads `path`, then the files in conf.d beside it; a NULL `path` gives the defaults. A missing
 * file is an error unless it is `optional`. Logs a warning for each user or group that is unknown.
 */
int config_load(struct config **config, const char *path, bool optional, struct errmsg *errmsg);

/* Reads one file's bytes, as "text". Looks nothing up, so users and groups match by number only. */
int config_load_text(struct config **config, const char *text, size_t length,
                     struct errmsg *errmsg);

/*
 * Checks what depends on the machine: aliases, standing leases and the names of pools. Pass or
 * fail, it leaves the catalog borrowing this configuration's aliases.
 */
int config_check_events(const struct config *config, struct catalog *catalog,
                        struct errmsg *errmsg);

/* Accepts NULL. */
void config_free(struct config *config);

/* Refuses a change to a key that takes effect only at the start. */
int config_check_reloadable(const struct config *config, const struct config *running,
                            struct errmsg *errmsg);

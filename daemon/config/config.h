/* SPDX-License-Identifier: MIT */
/* The configuration files. pmubroker.conf(5) describes them. */
#pragma once

#include <stdbool.h>

#include "daemon/base/errmsg.h"
#include "daemon/lease/settings.h"

#define CONFIG_DEFAULT_PATH PMUBROKER_SYSCONFDIR "/pmubroker/pmubroker.conf"

/*
 * Reads `path`, then the files in conf.d beside it; a NULL `path` gives the defaults. A missing
 * file is an error unless it is `optional`. Logs a warning for each user or group that is unknown.
 */
int config_load(struct settings **settings, const char *path, bool optional, struct errmsg *errmsg);

/* Reads one file's bytes, as "text". Looks nothing up, so users and groups match by number only. */
int config_load_text(struct settings **settings, const char *text, size_t length,
                     struct errmsg *errmsg);

/* Accepts NULL. */
void config_free(struct settings *settings);

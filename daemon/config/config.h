/* SPDX-License-Identifier: MIT */
/* The configuration file. docs/configuration.md describes it. */
#pragma once

#include <stdbool.h>

#include "daemon/base/fault.h"
#include "daemon/lease/settings.h"

#define CONFIG_DEFAULT_PATH PMUBROKER_SYSCONFDIR "/pmubroker/pmubroker.conf"

struct config {
    struct settings settings;
};

/* With a NULL `path`, gives the defaults. A missing file is an error unless it is `optional`. */
int config_load(struct config **config, const char *path, bool optional, struct fault *fault);

/* Accepts NULL. */
void config_free(struct config *config);

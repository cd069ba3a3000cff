/* SPDX-License-Identifier: MIT */
/*
 * This directory turns the configuration files into a struct settings, and keeps no state.
 *
 * To add a key, add a member in settings.h and a row to the `keys` table in the section's file,
 * such as section_broker.c. parser.h lists the types of key. The tests then ask for the key in
 * the pmubroker.conf man page and in tests/compat/every-key.conf.
 */
#pragma once

#include "daemon/base/errmsg.h"
#include "daemon/policy/settings.h"

#define CONFIG_DEFAULT_PATH PMUBROKER_SYSCONFDIR "/pmubroker/pmubroker.conf"

/*
 * Reads `path`, then the files in conf.d beside it. A NULL `path` gives the defaults. A missing
 * `path` is an error unless it is `optional`. An unknown user or group is only logged.
 */
int config_load(struct settings **settings, const char *path, bool optional, struct errmsg *errmsg);

/* For tests: parses `text` as a file named "text", without looking up user or group names. */
int config_load_text(struct settings **settings, const char *text, size_t length,
                     struct errmsg *errmsg);

/* `settings` may be NULL. */
void config_free(struct settings *settings);

/* For tests: returns the kind of section at `index`, or NULL past the last. */
const struct section *section_at(size_t index);

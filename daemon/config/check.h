/* SPDX-License-Identifier: MIT */
/* The checks of a parsed configuration that depend on this machine or on the running broker. */
#pragma once

#include "daemon/config/config.h"

/*
 * Checks that the events and PMUs which aliases, [lease] sections and [pool] sections name exist.
 * Even after a failure, the catalog is left borrowing the aliases of `settings`.
 */
int config_check_events(const struct settings *settings, struct catalog *catalog,
                        struct errmsg *errmsg);

/* Refuses a reload that changes a key which takes effect only at the start. */
int config_check_reloadable(const struct settings *new, const struct settings *old,
                            struct errmsg *errmsg);

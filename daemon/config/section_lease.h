/* SPDX-License-Identifier: MIT */
/* The [lease NAME] section, which describes a standing lease. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section lease_section;

void standing_clear(struct standing *standing);

/* Runs after the last file, since any file may set exclude_cpus. */
int standing_check_cpus(const struct settings *settings, struct errmsg *errmsg);

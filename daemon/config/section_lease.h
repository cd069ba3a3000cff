/* SPDX-License-Identifier: MIT */
/* The [lease NAME] section, which describes a standing lease: one that the broker itself owns. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section lease_section;

void standing_clear(struct standing *standing);

/*
 * Checks the CPUs of [lease] sections. This runs after the last file, since any file may set
 * exclude_cpus.
 */
int standing_check_cpus(const struct settings *settings, struct errmsg *errmsg);

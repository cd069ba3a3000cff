/* SPDX-License-Identifier: MIT */
/* The kinds of section, and the destructors of what they build. */
#pragma once

#include "daemon/config/loading.h"

enum {
    CONFIG_COUNTERS_MAX = 64,
};

extern const struct section broker_section, pool_section, defaults_section, rule_section,
    aliases_section, lease_section;

/* Each of those in turn, then NULL. */
const struct section *section_at(size_t index);

void rule_clear(struct rule *rule);
void event_alias_clear(struct event_alias *alias);
void standing_clear(struct standing *standing);

/* For when every file has been read, since any of them may exclude CPUs. */
int standing_check_cpus(const struct settings *settings, struct errmsg *errmsg);

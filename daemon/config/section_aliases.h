/* SPDX-License-Identifier: MIT */
/* The [aliases] and [metrics] sections, whose keys are the site's own names. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section aliases_section, metrics_section;

void event_alias_clear(struct event_alias *alias);

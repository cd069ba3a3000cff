/* SPDX-License-Identifier: MIT */
/* The [aliases] section, whose keys are the site's own names for events. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section aliases_section;

void event_alias_clear(struct event_alias *alias);

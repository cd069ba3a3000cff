/* SPDX-License-Identifier: MIT */
/* The [defaults] and [rule NAME] sections, which give clients their rights and limits. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section defaults_section, rule_section;

void rule_clear(struct rule *rule);

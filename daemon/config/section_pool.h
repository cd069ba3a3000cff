/* SPDX-License-Identifier: MIT */
/* The [pool NAME] section, which limits the use of one PMU's counters. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section pool_section;

/* SPDX-License-Identifier: MIT */
/* The [broker] section, whose keys apply to the whole daemon. */
#pragma once

#include "daemon/config/parser.h"

extern const struct section broker_section;

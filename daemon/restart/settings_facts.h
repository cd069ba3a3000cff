/* SPDX-License-Identifier: MIT */
/*
 * The facts of the configuration that is in force. After a crash the files are not read again: they
 * may have been edited since, and looking up their names may be slow.
 */
#pragma once

#include "daemon/policy/settings.h"
#include "daemon/restart/facts.h"

/* Loading needs a zeroed struct, and fills it so that config_free() can free it. */
void settings_facts(struct facts *facts, struct settings *settings);

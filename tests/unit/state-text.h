/* SPDX-License-Identifier: MIT */
/* Prints the values that a restart must keep, each by its name, for a test to compare. */
#pragma once

#include "daemon/restart/store.h"

/* These return text that the caller frees. `server` and `host` are those of a real broker. */
char *state_text(struct broker *broker, const struct settings *settings);
char *state_text_of_linux(struct broker *broker, const struct server *server,
                          const struct host *host);

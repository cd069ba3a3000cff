/* SPDX-License-Identifier: MIT */
/* Events of the form mem:ADDR[/LEN][:rwx]. */
#pragma once

#include "daemon/events/event.h"

bool breakpoint_match(const char *text);

/* Resolves `event->text` up to its modifiers. */
int breakpoint_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg);

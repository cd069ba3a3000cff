/* SPDX-License-Identifier: MIT */
/* Breakpoint events, of the form mem:ADDR[/LEN][:rwx][/TERMS/]. */
#pragma once

#include "daemon/events/event.h"

bool breakpoint_match(const char *text);

/* Returns the length of the part before any terms, whose slash is not the one before LEN. */
size_t breakpoint_measure(const char *text);

/* Resolves the part of `event->text` before the modifiers, and sets `bare_length` to match. */
int breakpoint_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* Modifiers are the letters after an event or a group, as in "cycles:uk". */
#pragma once

#include "daemon/events/event.h"

/* Returns the length of `text` without its trailing modifiers. */
size_t modifiers_start(const char *text);

/* Checks the letters, which colons may separate, and applies them to every part. */
int modifiers_apply(struct event *event, const char *letters, struct errmsg *errmsg);

/* Applies the letters that are new, and appends them to the text and, if `shown`, to the name. */
int modifiers_add(struct event *event, const char *letters, bool shown, struct errmsg *errmsg);
int modifiers_check(const char *letters, struct errmsg *errmsg);

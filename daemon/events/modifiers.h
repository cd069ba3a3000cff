/* SPDX-License-Identifier: MIT */
/* The letters after an event or a group, as in "cycles:uk". */
#pragma once

#include "daemon/events/event.h"

/* The length of `text` without the ":letters" that end it. */
size_t modifiers_start(const char *text);

/* Checks the letters, which colons may separate, and applies them to every part. */
int modifiers_apply(struct event *event, const char *letters, struct errmsg *errmsg);

/* Also writes those that are new into the event's text and, if `shown`, its name. */
int modifiers_add(struct event *event, const char *letters, bool shown, struct errmsg *errmsg);
int modifiers_check(const char *letters, struct errmsg *errmsg);

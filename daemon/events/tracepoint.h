/* SPDX-License-Identifier: MIT */
/* Events of the form SYSTEM:NAME, looked up in tracefs. */
#pragma once

#include "daemon/events/event_list.h"

/* The length of the SYSTEM:NAME that `text` starts with, or 0. */
size_t tracepoint_match(const char *text);

/* `name` must match whole. */
int tracepoint_resolve(struct event *event, const char *name, const struct catalog *catalog,
                       struct fault *fault);

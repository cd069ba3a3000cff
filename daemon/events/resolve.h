/* SPDX-License-Identifier: MIT */
/* Decides which kind of name one event's text is, and resolves it. */
#pragma once

#include "daemon/events/event.h"

/*
 * Fills in an event that has only its `text`, of 1 to EVENT_NAME_MAX bytes. An error message does
 * not name the event. -ENXIO means an unknown name that a driver or perf's tables may yet provide.
 * -EINPROGRESS is as for catalog_tables().
 */
int event_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg);

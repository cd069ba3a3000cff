/* SPDX-License-Identifier: MIT */
/* Decides which kind of name one event's text is, and resolves it. */
#pragma once

#include "daemon/events/event.h"

/*
 * Fills in an event that has only its `text`, of 1 to EVENT_NAME_MAX bytes. The sentence of a
 * failure leaves it to the caller to say which event is meant. -ENXIO: the name is unknown,
 * but may come with a PMU's driver.
 */
int event_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg);

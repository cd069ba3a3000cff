/* SPDX-License-Identifier: MIT */
/*
 * Replaces the events of a granted lease, all or nothing.
 *
 * The new events go into a second struct lease, the successor, which has the same id and borrows
 * the target. The successor is admitted and opened like any request, while the old entries count as
 * free. The old events stay open until it has succeeded, so a refusal loses none of their counts.
 * All this takes one turn of the event loop, so nobody else can take the room.
 */
#pragma once

#include "daemon/broker/state.h"

/* The client's callback gets the answer. On success that is the successor, and `lease` is freed. */
void broker_set_events(struct broker *broker, struct lease *lease, const char *events,
                       uint32_t tag);

/* Looks again at a lease in CHANGE_SETTLING, and answers once its target is outside any fork. */
void broker_settle_change(struct broker *broker, struct lease *lease);

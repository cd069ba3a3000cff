/* SPDX-License-Identifier: MIT */
/* Keeps the order of the requests that wait for room, and the deadlines of all leases. */
#pragma once

#include "daemon/broker/state.h"

/* A request waits behind those of higher priority, and behind older ones of the same priority. */
int broker_enqueue(struct broker *broker, struct lease *lease, struct errmsg *errmsg);
void lease_dequeue(struct lease *lease);

/* Sets the deadline of a granted lease from its time limit. */
void broker_start_time_limit(struct broker *broker, struct lease *lease);

/* `deadline` may be NEVER. */
void broker_set_timer(struct broker *broker, struct lease *lease, uint64_t deadline);

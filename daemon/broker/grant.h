/* SPDX-License-Identifier: MIT */
/* Admits a lease and opens all of it or none, and then answers the client or queues it. */
#pragma once

#include "daemon/broker/state.h"

/* Takes one step towards the grant, and answers unless the request must wait or attach further. */
void broker_try_grant(struct broker *broker, struct lease *lease);

/* Grants the entries from `first` on. On failure they are queued as before. */
int broker_grant_from(struct broker *broker, struct lease *lease, size_t first,
                      struct errmsg *errmsg);

/* Returns when the next step of an attach is due, or NEVER. */
uint64_t broker_next_attach(const struct broker *broker);

/* SPDX-License-Identifier: MIT */
/*
 * A detached lease has no client. It stays among the orphans, and every request names it by its id
 * and is checked afresh. Reading it changes nothing, so a reader that fails loses no totals.
 *
 * end.c keeps the lease's totals after it ends, and bounds their number.
 */
#pragma once

#include "daemon/broker/state.h"

/* Takes a granted lease from its client. After an error the client still has it. */
int broker_detach(struct broker *broker, struct lease *lease, const struct record_detach *wanted,
                  struct errmsg *errmsg);

/* Reads the lease, and reports it, its rows and its metrics. */
int broker_report_detached(struct broker *broker, const struct identity *reader, uint64_t id,
                           struct record_sink *sink, struct errmsg *errmsg);

/* Does the same for an exported lease. With an `id` of 0, lists those that `reader` may read. */
int broker_report_exported(struct broker *broker, const struct identity *reader, uint64_t id,
                           struct record_sink *sink, struct errmsg *errmsg);

int broker_release_detached(struct broker *broker, const struct identity *client, uint64_t id,
                            struct errmsg *errmsg);

/* Ends every detached lease that is counting, because the broker is stopping. */
void broker_stop_detached(struct broker *broker);

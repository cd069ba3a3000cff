/* SPDX-License-Identifier: MIT */
/* Writes replies of any length, errors and notices to a peer. */
#pragma once

#include "daemon/server/peer.h"

/* Only one reply can be under way at a time, because all share one buffer. */
struct reply {
    struct record_sink sink; /* calls reply_add() */
    struct peer *peer;
    struct wire_writer writer;
    enum wire_type type;
    uint32_t id;
};

void reply_begin(struct reply *reply, struct peer *peer, uint32_t id);
void reply_add(struct reply *reply, const struct record *record);
void reply_end(struct reply *reply);

/* Adds a lease's rows as last read, without the strings that the grant already gave. */
void reply_add_rows(struct reply *reply, const struct lease *lease);

/* The broker is stopping: ends the peer's leases, and sends their last counts if it can. */
void reply_final_counts(struct peer *peer);

/* `type` is WIRE_REPLY or WIRE_STRANGER; `error` is a negative errno. */
void reply_error(struct peer *peer, enum wire_type type, uint32_t id, int error,
                 const struct errmsg *errmsg);

/* Sends an error that ends the connection. `verb` starts the line in the log. */
void reply_and_disconnect(struct peer *peer, const char *verb, int error,
                          const struct errmsg *errmsg);

/* These are the callbacks of struct client. */
void reply_answer(struct client *client, uint32_t tag, struct lease *lease, int error,
                  const struct errmsg *errmsg);
void reply_notify(struct client *client, const struct pmuc_notice *notice);

/* Moves a packet's worth of records from the lease's queue. Returns false if it had none. */
bool reply_add_records(struct reply *reply, struct lease *lease);

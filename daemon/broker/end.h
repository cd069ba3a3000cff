/* SPDX-License-Identifier: MIT */
/* Ends a lease for any cause. The broker takes the counters back before it tells the client. */
#pragma once

#include "daemon/broker/state.h"

/* Writes the message, and returns -ESRCH. */
int errmsg_lease_has_ended(struct errmsg *errmsg);

/* Records the refusal of `events`, and adds it to the totals. */
void broker_note_refusal(struct broker *broker, const struct lease *lease, const char *events,
                         int error, const struct errmsg *errmsg);

/* Refuses a lease that has not been granted, and frees it. */
void broker_refuse(struct broker *broker, struct lease *lease, int error,
                   const struct errmsg *errmsg);

/* Takes back the counters, keeps the final rows, and tells the client. May free the lease. */
void broker_end_lease(struct broker *broker, struct lease *lease, enum reclaim cause,
                      const char *reason);

/* The last steps of broker_end_lease(), which a crash can leave undone. May free the lease. */
void broker_announce_end(struct broker *broker, struct lease *lease);

/* Ends the lease without a notice, and frees it. */
void broker_release(struct broker *broker, struct lease *lease, enum reclaim cause,
                    const char *reason);

/* The client has gone. Its leases end, except that a family lease becomes an orphan. */
void broker_abandon_leases(struct broker *broker, struct client *client);

/* Takes a granted lease from its client. May free the lease if it has ended. */
void broker_orphan(struct broker *broker, struct lease *lease);

/* Frees a detached lease that has ended. An exported one stays for its readers until its timer. */
void broker_drop_detached(struct broker *broker, struct lease *lease);

/* Gives an orphan a new client. */
void lease_adopt(struct lease *lease, struct client *client);

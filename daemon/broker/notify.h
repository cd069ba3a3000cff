/* SPDX-License-Identifier: MIT */
/* Tells a client that its lease has lost or regained counters, or has records waiting. */
#pragma once

#include "daemon/broker/state.h"

/* `cpus` may be NULL. */
void lease_notify(const struct lease *lease, enum pmuc_notice_type type, const struct cpuset *cpus,
                  const char *message);

/* Sends a notice if the lease has been preempted or starved, lost counters, or recovered. */
void broker_review_health(struct broker *broker, struct lease *lease);

/* Sends the notices that a read of the lease has made due. */
void broker_notify_after_read(struct broker *broker, struct lease *lease);

/* Notifies the client that the lease's queue is filling up, at most once between fetches. */
void lease_announce_records(struct lease *lease);

/* Reviews the leases in a pool: all visible ones, or only those whose health has changed. */
void broker_review_pool(struct broker *broker, const struct pool *pool, bool all);

/* Plans the pool again if it has changed, and tells the leases that this affects. */
int broker_replan_pool(struct broker *broker, struct pool *pool);

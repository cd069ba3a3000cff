/* SPDX-License-Identifier: MIT */
/*
 * Reports what becomes of requests and leases, to the history and to the log. A broker without a
 * history, such as a private one, reports nothing.
 */
#pragma once

#include "daemon/broker/state.h"
#include "daemon/history/file.h"

/* Call this once the saved leases have been restored. The caller closes `outcomes.history`. */
int broker_open_history(struct broker *broker, const struct history_files *files,
                        struct errmsg *errmsg);

/* Call this once the broker's state has been saved. */
void broker_commit_history(const struct broker *broker);

void broker_record_grant(struct broker *broker, const struct lease *lease);

/* Call this before the lease's lifetime changes. */
void broker_record_detach(struct broker *broker, const struct lease *lease);

/* `has_totals`: the lease's rows are final. They are kept if the lease can outlive its client. */
void broker_record_end(struct broker *broker, const struct lease *lease, enum reclaim cause,
                       const char *reason, bool has_totals);

/* `events` are the ones that were asked for, which differ from a granted lease's own. */
void broker_record_refusal(struct broker *broker, const struct lease *lease, const char *events,
                           int error, const char *reason);

/* The lease has a new `health`, or has it on other CPUs. */
void broker_record_health(struct broker *broker, const struct lease *lease,
                          const struct cpuset *cpus, const char *message);

/* This must follow each broker_label_cgroup(), with "" if that has failed. */
void broker_record_labels(struct broker *broker, uint64_t cgroup_id, const char *labels);

/* Each admission starts with this, and then notes the leases that are in its way. */
static inline void broker_note_asker(struct broker *broker, const struct pool_entry *entry)
{
    broker->outcomes.asker = entry->set.demand.lease;
    broker->outcomes.holders.n = 0;
}

void broker_note_holder(struct broker *broker, const struct pool_entry *holder);

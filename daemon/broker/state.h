/* SPDX-License-Identifier: MIT */
/* The broker's data. broker.h describes the layer. */
#pragma once

#include "daemon/broker/stats.h"
#include "daemon/lease/lease.h"
#include "daemon/policy/rules.h"

/* See labels.h. */
struct cgroup_labels {
    struct table by_id;
    struct list all;
    size_t n_kept;            /* by the last sweep */
    uint64_t next_full_sweep; /* a full table is not swept again before this time */
};

struct lease_ids {
    uint64_t ids[4];
    size_t n;
};

/* See outcome.h. */
struct outcomes {
    struct history *history; /* borrowed; or NULL */
    uint64_t version;        /* of the history, as saved with the leases */
    bool is_stopping;
    const struct identity *revoker; /* set while a client's revoke is carried out */
    uint64_t asker;                 /* the lease of the latest admission */
    struct lease_ids holders;       /* the leases that were in its way */
    struct client_labels {
        uint64_t key;
        const char *text;
    } known[32];
};

struct broker {
    struct backend *backend;
    struct pool_context context;
    struct pools pools;
    struct saved saved;
    struct paranoid_group paranoid_group;
    struct user_quotas quotas;
    struct client standing_owner; /* owns the standing leases */

    struct list leases; /* oldest first */
    struct table by_id;
    uint64_t last_id;
    struct list orphans;   /* detached leases, and family leases whose owner has gone */
    struct list queue;     /* by priority, then oldest first */
    struct list attaching; /* served in turn */
    struct list ties;
    struct list timers;               /* by deadline */
    struct list refreshes;            /* leases with a shared page, by when it is due */
    struct list confined, unconfined; /* leases with a cpuset, by when it was last read */
    bool cgroups_are_behind;          /* more changes to cgroups are waiting to be handled */
    struct totals totals;
    struct cgroup_labels labels;
    struct outcomes outcomes;

    uint64_t housekeeping_at;
    uint64_t flush_at;   /* when the trace leases are to be flushed */
    uint64_t rescan_at;  /* when sysfs is to be scanned for PMUs again */
    uint64_t idle_since; /* the CPU time at the last slice's end, if nothing has been done since */
    uint64_t wake_cost;
    unsigned quiet_wakes;
};

static inline void broker_note_change(struct broker *broker)
{
    saver_note_change(broker->backend->saver, &broker->saved, SAVED_BROKER);
}

static inline struct lease *broker_find_lease(struct broker *broker, uint64_t id)
{
    return TABLE_FIND(&broker->by_id, id, struct lease, entry);
}

static inline struct lease *broker_lease_of(struct broker *broker, const struct pool_entry *entry)
{
    return broker_find_lease(broker, entry->set.demand.lease);
}

/* SPDX-License-Identifier: MIT */
/*
 * The broker: every pool and every lease, over a backend. It does no I/O of its own, and knows no
 * event loop. Whoever drives it brackets each piece of work:
 *
 *     broker_collect()   so that nobody is refused for the sake of the dead
 *     ...                requests
 *     broker_settle()    serve the queue and carry out the new plans
 *
 * and calls broker_advance() at broker_deadline(), or when a descriptor of the backend is readable.
 */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/lease/ledger.h"
#include "daemon/lease/pool.h"
#include "daemon/lease/rules.h"
#include "daemon/lease/totals.h"
#include "daemon/lease/twin.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/cgroups.h"
#include "daemon/pmu/lsm.h"

struct broker {
    struct pmu *pmu;
    struct tasks *tasks;
    /* Set by whoever makes the broker, where the backend has them; else NULL. */
    struct cgroups *cgroups;
    struct bpf_counter *bpf_counter;
    struct lsm *lsm;
    struct samplers *samplers;
    struct tracers *tracers;

    struct catalog *catalog;
    const struct settings *settings;
    struct gate gate;
    struct ledgers ledgers;
    struct client keeper; /* owns the standing leases */
    bool counts_kernel;   /* the kernel lets us count in kernel mode */

    struct cpuset online_cpus;
    struct cpuset usable_cpus;  /* online, and not excluded */
    struct cpuset arrived_cpus; /* have come online since the leases last followed */
    bool cpus_are_stale;

    struct pool **pools;
    size_t n_pools;
    struct pool *watch_pool, *execute_pool; /* the debug registers; the second may be NULL */
    bool debug_split_known;
    struct twins twins;

    struct list leases;
    struct table by_id;
    uint64_t last_id;
    struct list orphans;   /* family leases without an owner */
    struct list queue;     /* by precedence */
    struct list attaching; /* by turn */
    struct list timers;    /* by deadline */
    struct list refreshes; /* leases with a page, by when it is due */
    size_t n_unserved;     /* wards that are waiting for room */
    bool cgroups_are_behind;
    struct totals totals;

    bool unsettled;
    uint64_t epoch; /* one round of reads, in which a shared group is read once */
    uint64_t housekeeping_at;
    uint64_t flush_at;   /* of the trace leases */
    uint64_t rescan_at;  /* when the PMUs are to be read again */
    uint64_t idle_since; /* CPU time at the last slice's end, if nothing has been done since */
    uint64_t wake_cost;
    unsigned quiet_wakes;
};

/* It borrows all four. `tasks` may be set afterwards, but before the first request. */
int broker_new(struct broker **broker, struct pmu *pmu, struct tasks *tasks,
               struct catalog *catalog, const struct settings *settings);

/* Ends every lease. Accepts NULL. */
void broker_free(struct broker *broker);

/* Also starts the standing leases. The old settings may be freed once this returns. */
void broker_reconfigure(struct broker *broker, const struct settings *settings);

/* Reads which CPUs are online, and has every pool planned afresh. */
void broker_update_cpus(struct broker *broker);

void broker_collect(struct broker *broker);
void broker_settle(struct broker *broker);

/* Does whatever is due. `poll_backend`: one of its descriptors may be readable. */
void broker_advance(struct broker *broker, bool poll_backend);

/* The end of a slice grants nothing, so it need not pay for collecting the dead. */
bool broker_has_only_slices_due(const struct broker *broker);

/* NEVER if there is nothing to wake for. */
uint64_t broker_deadline(const struct broker *broker);

/* The client has gone. */
void client_abandon_leases(struct client *client);
void broker_forget_reader(struct broker *broker, const struct client *client);

struct lease *broker_find_lease(struct broker *broker, uint64_t id);

/* NULL for an event that needs no pool. */
struct pool *broker_pool_for(const struct broker *broker, const struct event_part *part);

unsigned broker_sliced_pools(const struct broker *broker);

/* The sentence for an errno from the kernel. Returns the errno for the client. */
int errmsg_explain_open(int error, struct errmsg *errmsg);

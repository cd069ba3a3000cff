/* SPDX-License-Identifier: MIT */
/* The server's data, and the work around each turn. A turn is one iteration of the event loop. */
#pragma once

#include "daemon/server/listener.h"
#include "daemon/server/peer.h"

struct server {
    struct peer_context context;
    struct event_base *base;
    struct list peers;

    /* `start` begins to read the configuration, and server_end_reload() must follow. */
    struct reloader {
        void (*start)(struct reloader *reloader);
    } * reloader;
    bool is_reloading, must_reload_again;

    /* The lookup of PARANOID_GROUP, which is repeated for as long as the group does not exist. */
    struct background_job group_lookup;
    struct paranoid_group found;
    bool is_looking_up;
    time_t looked_up_at;

    struct table_job {
        struct table_reader reader;
        struct background_job job;
        const struct table_search *search;
        bool whole, is_running;
        const struct tables *tables;
    } table_job;

    struct listener listener;
    struct event *accept, *accept_retry;
    struct event *wakeups[8]; /* for the timer, exits, background jobs and the backend */
    int timer_fd;
    uint64_t timer_deadline;
    uint64_t turn_started;
    uint64_t turns;
    bool defers_commit;           /* for this turn */
    struct exchange own_exchange; /* used without a keeper */
};

static inline uint64_t server_now(const struct server *server)
{
    return pmu_now(server->context.broker->backend->pmu);
}

/* Shows the keeper that a turn is under way, until server_end_turn(). */
static inline void server_note_busy(struct server *server)
{
    server->context.exchange->progress = ++server->turns << 32;
}

/* Every turn that touches the broker starts and ends with these. */
void server_begin_turn(struct server *server);
void server_end_turn(struct server *server);

/* Ends the leases of the peers that have exited or hung up. */
void server_collect_peers(struct server *server);

/* SPDX-License-Identifier: MIT */
/* The socket and the event loop around a broker. */
#pragma once

#include <time.h>

#include <event2/event.h>

#include "daemon/lease/broker.h"
#include "daemon/server/errand.h"
#include "proto/wire.h"

struct server {
    struct broker *broker;
    struct event_base *base;
    time_t start_time;
    bool is_private; /* serves one connection, and stops with it */

    /* Starts to read the configuration again, and calls server_end_reload() when that is done. */
    void (*reload)(struct server *server);
    bool is_reloading, must_reload_again;
    void *context;

    struct event *timer, *pmu_event, *tasks_event, *cgroups_event, *bpf_counter_event,
        *samplers_event, *deaths_event, *errands_event;
    int timer_fd;
    uint64_t timer_deadline;
    uint64_t turn_started, longest_turn;
    struct listener *listener;
    struct list errands;
    int errands_fd;

    /* The search for the gate's group, which is made again while there is none. */
    struct errand search;
    struct gate found;
    bool is_searching;
    time_t searched_at;

    /* Every peer's pidfd and socket: ready when a peer has exited or hung up. */
    int deaths_fd;
    struct list peers;
    struct list doomed; /* peers to be freed at the end of this turn */

    uint8_t in[WIRE_PACKET_MAX], out[WIRE_PACKET_MAX];
};

int server_new(struct server **server, struct broker *broker, struct errmsg *errmsg);

/* Disconnects everyone. Accepts NULL. */
void server_free(struct server *server);

/* Has the configuration read once more from now, and the peers that wait for that answered. */
void server_start_reload(struct server *server);
void server_end_reload(struct server *server, int error, const struct errmsg *errmsg);

/* Follows kernel.perf_event_paranoid, and looks for the gate's group if it is needed and missing.
 */
void server_update_gate(struct server *server);

/* Within a turn: gives the broker and every peer new settings. */
void server_reconfigure(struct server *server, const struct settings *settings);

/* Every turn of the loop that touches the broker starts and ends with these. */
void server_time_turn(struct server *server); /* for a turn too quick to need the next */
void server_begin_turn(struct server *server);
void server_end_turn(struct server *server);

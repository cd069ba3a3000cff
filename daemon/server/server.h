/* SPDX-License-Identifier: MIT */
/* The socket and the event loop around a broker. */
#pragma once

#include <time.h>

#include <event2/event.h>

#include "daemon/lease/broker.h"
#include "proto/wire.h"

struct server {
    struct broker *broker;
    struct event_base *base;
    time_t start_time;
    bool is_private; /* serves one connection, and stops with it */

    /* Reads the configuration again. */
    int (*reload)(struct server *server, struct fault *fault);
    void *context;

    struct event *timer, *pmu_event, *tasks_event, *cgroups_event, *meter_event, *samplers_event,
        *deaths_event;
    int timer_fd;
    uint64_t timer_deadline;
    struct listener *listener;

    /* Every peer's pidfd and socket: ready when a peer has exited or hung up. */
    int deaths_fd;
    struct list peers;
    struct list doomed; /* peers to be freed at the end of this turn */

    uint8_t in[WIRE_PACKET_MAX], out[WIRE_PACKET_MAX];
};

int server_new(struct server **server, struct broker *broker, struct fault *fault);

/* Disconnects everyone. Accepts NULL. */
void server_free(struct server *server);

/* Within a turn: gives the broker and every peer new settings. */
void server_reconfigure(struct server *server, const struct settings *settings);

/* Every turn of the loop that touches the broker starts and ends with these. */
void server_begin_turn(struct server *server);
void server_end_turn(struct server *server);

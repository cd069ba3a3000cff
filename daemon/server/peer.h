/* SPDX-License-Identifier: MIT */
/* A peer is one connection, with its client, its quota and its packets that wait to be sent. */
#pragma once

#include <event2/event.h>
#include <time.h>

#include "daemon/broker/state.h"
#include "daemon/server/background.h"
#include "daemon/server/exchange.h"
#include "proto/wire.h"

/* The state that all peers share. */
struct peer_context {
    struct broker *broker;
    struct background background;
    int exits_fd;        /* an epoll of every peer's pidfd and socket, ready on exit or hang-up */
    struct list closing; /* the peers to free after this event loop iteration */
    bool is_private;     /* the broker serves one connection, and stops with it */
    struct exchange *exchange;
    struct list unsent; /* the packets that wait for the next commit */
    time_t start_time;
    uint64_t restarts, crashes;
    /* `start` begins a restart, or says why it cannot. This is NULL without a keeper. */
    struct restarter {
        int (*start)(struct restarter *restarter, struct errmsg *errmsg);
    } * restarter;
    uint64_t longest_turn;
    uint8_t out[WIRE_PACKET_MAX];
};

/* A request that waits for perf's tables. The peer's later requests wait in its socket. */
struct parked_request {
    uint8_t *bytes; /* NULL if no request waits */
    size_t length;
    int fd;         /* the descriptor that came with it, or -1 */
    unsigned tries; /* how often a process has begun to serve it */
    bool is_ready;
};

struct peer {
    struct peer_context *context;
    struct client client;
    struct list link; /* in the server's peers, or in `closing` */
    int fd, pidfd;
    bool greeted;
    bool has_attached; /* the peer has attached to a standing lease */
    bool is_closing;
    bool is_final;           /* the broker is stopping, so the outbox has no limit */
    uint32_t reload_id;      /* the id of the peer's unanswered reload request */
    uint32_t restart_id;     /* the id of the peer's unanswered restart request */
    bool awaits_this_reload; /* the peer asked before the current reload began */
    struct parked_request parked;
    struct user_quota *quota;
    size_t descriptors; /* charged to the quota */
    struct event *readable, *writable, *throttle;
    struct list outbox;
    size_t outbox_bytes;
};

struct queued_packet {
    struct list link; /* in `unsent`, or in the peer's outbox */
    struct peer *peer;
    uint64_t key;
    size_t length;
    uint8_t packet[];
};

static inline struct saver *peer_context_saver(const struct peer_context *context)
{
    return context->broker->backend->saver;
}

static inline void peer_note_change(struct peer *peer)
{
    if (!peer->is_closing)
        saver_note_change(peer_context_saver(peer->context), &peer->client.saved, SAVED_PEER);
}

static inline void free_event(struct event *event)
{
    if (event)
        event_free(event);
}

/* Works out the peer's rights from its identity, and charges its connection to its quota. */
int peer_open_account(struct peer *peer, struct errmsg *errmsg);

/* Learns for certain who the peer is, at its greeting. `pidfd` is borrowed, or -1. */
int peer_identify(struct peer *peer, int pidfd, struct errmsg *errmsg);

/* Works out the peer's rights again, after a reload. */
void peer_assign_rights(struct peer *peer);

/*
 * Saves the changes so far, and then sends the packets that tell of them. The broker must be
 * between two operations. `answered` says that the request in the exchange has been served.
 */
void peer_context_commit(struct peer_context *context, bool answered);

/*
 * Sends a packet at the next commit or, without a keeper, now. If the socket is full the packet is
 * queued, and a peer whose queue grows too long is disconnected.
 */
void peer_send(struct peer *peer, const uint8_t *packet, size_t length);

/* Sends queued packets until the socket is full. */
void peer_flush(struct peer *peer);

/* Passes the whole outbox in one memfd, because a stopping broker cannot wait for a reader. */
void peer_send_rest(struct peer *peer);

/* Has the event loop serve the peer's parked request, if it has one. */
void peer_resume(struct peer *peer);

/* Closes descriptors that have come from the peer. */
void peer_close_fds(struct peer *peer, const int *fds, size_t n);

/* Stops serving the peer. This is safe to call anywhere, because the leases end only at the start
 * or end of an event loop iteration. */
void peer_close_later(struct peer *peer);
void peer_free(struct peer *peer);

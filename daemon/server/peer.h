/* SPDX-License-Identifier: MIT */
/* One connection: who is at the other end, and the packets to and from them. */
#pragma once

#include "daemon/server/server.h"

struct peer {
    struct server *server;
    struct client client;
    struct list link; /* in the server's peers, or its doomed */
    int fd, pidfd;
    bool greeted;
    bool has_attached; /* to a standing lease */
    bool doomed;
    bool is_parting;    /* the broker is stopping, and the outbox has no limit */
    uint32_t reload_id; /* of its request to reload, until that is answered */
    bool is_being_reloaded_for;
    struct ledger *ledger;
    size_t descriptors; /* charged to it */
    struct event *readable, *writable, *rested;
    struct list outbox;
    size_t outbox_bytes;
};

/* Serves a connected socket, which it takes. */
void peer_start(struct server *server, int fd);

/* Learns who the peer is, from its greeting. `pidfd` is borrowed, or -1. */
int peer_identify(struct peer *peer, int pidfd, struct errmsg *errmsg);

/* Works out its rights again, after a reload. */
void peer_assign_rights(struct peer *peer);

/* Sends a packet now, or when there is room. A peer that lets too much pile up is doomed. */
void peer_send(struct peer *peer, const uint8_t *packet, size_t length);

/* Passes the whole outbox in one file, since a broker that stops cannot wait for a reader. */
void peer_send_rest(struct peer *peer);

/* Stops serving it. Safe at any time: its leases go at the turn's start or end. */
void peer_doom(struct peer *peer);
void peer_free(struct peer *peer);

/* SPDX-License-Identifier: MIT */
/* The real server on a simulated machine, with its users at the far ends of socket pairs. */
#pragma once

#include "daemon/server/server.h"
#include "daemon/sim/sim.h"

enum {
    SITE_CALLERS = 6,
};

struct caller {
    int fd;    /* -1 when it is not connected */
    pid_t pid; /* its simulated process */
    bool deaf; /* it leaves its replies unread */
    uint32_t sent;
    uint32_t awaited; /* a request that must be answered in this turn, or 0 */
};

struct site {
    struct sim *sim;
    struct backend backend;
    struct broker *broker;
    struct server *server;
    struct caller callers[SITE_CALLERS];
    unsigned reloads;
    uint64_t descriptors; /* those that were open before the start */
};

/* One exists at a time. */
void site_start(struct site *site, const char *machine);

/* Aborts if anything is left open. */
void site_stop(struct site *site);

/* Each of these ends with the server at rest, and with its replies read and checked. */
void site_connect(struct site *site, struct caller *caller);
void site_hang_up(struct site *site, struct caller *caller);
void site_send(struct site *site, struct caller *caller, const uint8_t *packet, size_t length,
               bool with_descriptor);
void site_pass_time(struct site *site, uint64_t nanoseconds);

/* Lets the server see what has happened to the machine. */
void site_poll(struct site *site);

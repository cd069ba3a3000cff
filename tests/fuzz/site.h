/* SPDX-License-Identifier: MIT */
/* A site is the real server on a simulated machine, with its clients on socket pairs. */
#pragma once

#include "daemon/server/server.h"
#include "daemon/sim/sim.h"

enum {
    SITE_CALLERS = 6,
    NO_DESCRIPTOR = -1,
};

struct caller {
    int fd;    /* -1 while the caller is not connected */
    pid_t pid; /* the caller's simulated process */
    bool ignores_replies;
    uint32_t sent;
    uint32_t awaited; /* the id of a request that must be answered before the server rests, or 0 */
};

struct site {
    struct sim *sim;
    struct backend backend;
    struct broker *broker;
    struct server *server;
    struct caller callers[SITE_CALLERS];
    unsigned reloads;
    uint64_t descriptors; /* mask of the descriptors that were open before the start */
};

/* Only one site exists at a time. */
void site_start(struct site *site, const char *machine);

/* Aborts if anything is left open. */
void site_stop(struct site *site);

/*
 * Each of these functions runs the server until it is idle, and reads and checks its replies.
 * Unless `descriptor` is NO_DESCRIPTOR, the packet carries a file descriptor, which stands for the
 * simulated cgroup or process with that id.
 */
void site_connect(struct site *site, struct caller *caller);
void site_hang_up(struct site *site, struct caller *caller);
void site_send(struct site *site, struct caller *caller, const uint8_t *packet, size_t length,
               int descriptor);
void site_pass_time(struct site *site, uint64_t nanoseconds);

/* Lets the server see what has happened to the machine. */
void site_poll(struct site *site);

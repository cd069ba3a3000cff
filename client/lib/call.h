/* SPDX-License-Identifier: MIT */
/* One request and its reply. */
#pragma once

#include "client/lib/conn.h"

struct call {
    enum wire_type type;
    const struct record *request; /* or NULL */
    const int *fd;                /* sent along, unless NULL or -1 */
    bool may_queue;               /* the reply may be long in coming; a signal withdraws the call */

    /* The reply's records go to one of these, or nowhere. Any thread may deliver them. */
    struct store *store;
    void (*visit)(struct call *call, const struct record *record);

    /* The rest is call.c's. */
    struct call *next;
    uint32_t id;
    int wake_fd;
    bool answered;
    int result;
    char *why; /* ERROR_MAX bytes */
};

/* Checks the connection, takes its lock, sends the request and waits for all of the reply. */
int call_run(struct pmuc_conn *conn, struct call *call);

/* A call that sends a handle and gets nothing back. */
int call_with_handle(struct pmuc_conn *conn, enum wire_type type, uint64_t id);

/* With the lock held: handles one packet, if one is there. False if none was, or none can be. */
bool call_receive_ready(struct pmuc_conn *conn);

/* SPDX-License-Identifier: MIT */
/* A call sends one request to the broker and waits for its reply. */
#pragma once

#include "client/lib/conn.h"

/* Makes the record by which a request names a lease. */
#define HANDLE_RECORD(lease) (&(const struct record){.kind = RECORD_HANDLE, .handle.id = (lease)})

struct call {
    enum wire_type type;
    const struct record *request; /* may be NULL */
    const int *fd;                /* passed with SCM_RIGHTS, unless NULL or -1 */
    bool may_queue;               /* the broker may queue the request; a signal withdraws it */

    /* The reply's records go to `visit`, else to `store`. Any thread may deliver them. */
    struct store *store;
    void (*visit)(struct call *call, const struct record *record);

    /* Only call.c uses the fields below. */
    struct call *next;
    uint32_t id;
    int wake_fd;
    bool answered;
    int result;
    char why[ERROR_MAX];
};

/* Checks the connection, takes its lock, sends the request and waits for all of the reply. */
int call_run(struct pmuc_conn *conn, struct call *call);

/* Runs a call whose request is a lease's id and whose reply is empty. */
int call_with_handle(struct pmuc_conn *conn, enum wire_type type, uint64_t id);

/* Handles one waiting packet, and returns false if there is none. The caller holds the lock. */
bool call_receive_ready(struct pmuc_conn *conn);

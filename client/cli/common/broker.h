/* SPDX-License-Identifier: MIT */
/* The connection to the machine's broker, or to a private one where none is installed. */
#pragma once

#include <stdbool.h>

#include "pmuclient.h"

struct broker {
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    pid_t private_pid; /* the private broker that this process started, or 0 */
    bool is_quiet;     /* a private broker must not keep this process's stderr open */
};

/*
 * `socket` may be NULL. A timeout ends the connection, so a caller that holds leases passes 0 for
 * no limit. Call broker_close() whatever the result.
 */
int broker_open(struct broker *broker, const char *socket, uint64_t timeout_ns);

/* Like broker_open(), but starts a private broker if no socket is named and none is installed. */
int broker_open_or_start(struct broker *broker, const char *socket);

void broker_close(struct broker *broker);

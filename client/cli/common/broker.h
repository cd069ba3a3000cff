/* SPDX-License-Identifier: MIT */
/* The connection to the machine's broker, or to a private one where none is installed. */
#pragma once

#include "pmuclient.h"

struct broker {
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    pid_t private_pid; /* the private broker that this process started, or 0 */
};

/* `socket` may be NULL. Call broker_close() whatever the result. */
int broker_open(struct broker *broker, const char *socket);

/* Gives up on a silent broker. That ends the connection, so use it only when holding no lease. */
int broker_open_with_timeout(struct broker *broker, const char *socket);

/* Like broker_open(), but starts a private broker if no socket is named and none is installed. */
int broker_open_or_start(struct broker *broker, const char *socket);

void broker_close(struct broker *broker);

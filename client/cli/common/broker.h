/* SPDX-License-Identifier: MIT */
/* The way to a broker: the machine's, or a private one where none is installed. */
#pragma once

#include "pmuclient.h"

struct broker {
    struct pmuc_conn *conn;
    struct pmuc_broker_info info;
    pid_t private_pid; /* 0 unless this process started it */
};

/* `socket` may be NULL. Call broker_close() whatever the result. */
int broker_open(struct broker *broker, const char *socket);

/* For a command that holds no lease, and so loses nothing by giving up on a silent broker. */
int broker_open_with_timeout(struct broker *broker, const char *socket);

/* Like broker_open(), but starts a private broker if no socket is named and none is installed. */
int broker_open_or_start(struct broker *broker, const char *socket);

void broker_close(struct broker *broker);

/* SPDX-License-Identifier: MIT */
/* Receives one packet in each turn, and throttles users who take too much of the event loop. */
#pragma once

#include "daemon/server/turn.h"

/* Serves a connected socket, which it takes over. */
void server_add_peer(struct server *server, int fd);

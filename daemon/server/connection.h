/* SPDX-License-Identifier: MIT */
/* Receives one packet per event loop iteration, and throttles users who take too much time. */
#pragma once

#include "daemon/server/turn.h"

/* Serves a connected socket, which it takes over. */
void server_add_peer(struct server *server, int fd);

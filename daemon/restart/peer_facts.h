/* SPDX-License-Identifier: MIT */
/* The facts of a connection, and of the packets that it has yet to be sent. */
#pragma once

#include "daemon/restart/recovery.h"
#include "daemon/server/turn.h"

void peer_save(struct facts *facts, struct peer *peer);
void packet_save(struct facts *facts, struct queued_packet *packet);

/* Loads every peer, and puts their packets among the unsent ones. */
void peers_load(struct facts *facts, struct server *server);

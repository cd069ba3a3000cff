/* SPDX-License-Identifier: MIT */
/* Reloads the configuration, answers the peers that asked, and updates all peers' rights. */
#pragma once

#include "daemon/server/turn.h"

/* Starts to reread the configuration. server_end_reload() answers the peers that asked. */
void server_start_reload(struct server *server);
void server_end_reload(struct server *server, int error, const struct errmsg *errmsg);

/* Gives the broker and every peer new settings. Call this between server_begin_turn() and
 * server_end_turn(). */
void server_reconfigure(struct server *server, const struct settings *settings);

/* Reads kernel.perf_event_paranoid, and looks up PARANOID_GROUP if it is needed and unknown. */
void server_update_paranoid_group(struct server *server);

/* SPDX-License-Identifier: MIT */
/*
 * Coordinates a reload of the configuration with the peers that asked for it, and keeps all peers'
 * rights up to date.
 */
#pragma once

#include "daemon/server/turn.h"

/*
 * Has the configuration read once more from now on. The peers that asked are answered when that
 * ends.
 */
void server_start_reload(struct server *server);
void server_end_reload(struct server *server, int error, const struct errmsg *errmsg);

/* Gives the broker and every peer new settings. This must be called within a turn. */
void server_reconfigure(struct server *server, const struct settings *settings);

/*
 * Reads kernel.perf_event_paranoid, and looks up PARANOID_GROUP if that is needed and not yet
 * found.
 */
void server_update_paranoid_group(struct server *server);

/* SPDX-License-Identifier: MIT */
/* Reads perf's event tables on a thread, and then resumes what has waited for them. */
#pragma once

#include "daemon/server/turn.h"

/* From now on, a name that needs the tables starts a thread instead of blocking its caller. */
void server_read_tables_in_background(struct server *server);

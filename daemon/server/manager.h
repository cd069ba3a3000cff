/* SPDX-License-Identifier: MIT */
/* What a service manager such as systemd passes in, and wants to hear. Without one, nothing. */
#pragma once

#include "daemon/server/server.h"

struct manager;

/* The listening socket that was passed in; else -ENOENT, or another error with its sentence. */
int manager_take_socket(struct errmsg *errmsg);

/* NULL in `manager` if none is listening. Keeps its watchdog fed from the event loop. */
int manager_new(struct manager **manager, struct event_base *base, struct errmsg *errmsg);

/* These accept NULL. `state` is as for sd_notify(3). */
void manager_tell(const struct manager *manager, const char *state);
void manager_tell_reloading(const struct manager *manager);
void manager_free(struct manager *manager);

/* SPDX-License-Identifier: MIT */
/* Socket activation, sd_notify and the watchdog. Without systemd, these functions do nothing. */
#pragma once

#include <event2/event.h>

#include "daemon/base/errmsg.h"

struct systemd;

/* Returns the listening socket that systemd passed in, or -ENOENT if there is none. */
int systemd_take_socket(struct errmsg *errmsg);

/* Starts the watchdog's keep-alive timer. Sets `systemd` to NULL if $NOTIFY_SOCKET is unset. */
int systemd_new(struct systemd **systemd, struct event_base *base, struct errmsg *errmsg);

/* These accept NULL. `state` is as for sd_notify(3). */
void systemd_tell(const struct systemd *systemd, const char *state);
void systemd_tell_reloading(const struct systemd *systemd);
void systemd_free(struct systemd *systemd);

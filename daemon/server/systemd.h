/* SPDX-License-Identifier: MIT */
/* Socket activation, sd_notify and the watchdog. Without systemd, these functions do nothing. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "daemon/base/errmsg.h"

struct systemd;

enum systemd_news {
    NEWS_READY,
    NEWS_STOPPING,
    NEWS_ALIVE, /* for the watchdog */
    NEWS_RELOADING,
};

/* Returns the listening socket that systemd passed in, or -ENOENT if there is none. */
int systemd_take_socket(struct errmsg *errmsg);

/* Returns how often systemd wants WATCHDOG=1 from this process, in nanoseconds; or 0. */
uint64_t systemd_watchdog_interval(void);

/* Sends WATCHDOG=1 from `base`, unless that is NULL. `systemd` is NULL without $NOTIFY_SOCKET. */
int systemd_new(struct systemd **systemd, struct event_base *base, struct errmsg *errmsg);

/* These accept NULL. */
void systemd_tell(const struct systemd *systemd, enum systemd_news news);
int systemd_fd(const struct systemd *systemd);
void systemd_free(struct systemd *systemd);

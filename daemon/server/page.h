/* SPDX-License-Identifier: MIT */
/*
 * Maps a client's memory as a lease's shared page. The memory is the client's, so the client's
 * cgroup pays for it.
 */
#pragma once

#include "daemon/broker/state.h"

/* Maps the memfd `fd`, which is borrowed, and which the client has sealed against resizing. */
int broker_share_page(struct broker *broker, struct lease *lease, int fd, struct errmsg *errmsg);

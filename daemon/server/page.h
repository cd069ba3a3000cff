/* SPDX-License-Identifier: MIT */
/* Maps a lease's shared page. The client supplies the memory, so the client's cgroup pays. */
#pragma once

#include "daemon/broker/state.h"

/* Maps the memfd `fd`, which is borrowed, and which the client has sealed against resizing. */
int broker_share_page(struct broker *broker, struct lease *lease, int fd, struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/* Taking on a client's memory as a lease's page. It is the client's, so the client pays for it. */
#pragma once

#include "daemon/lease/lease.h"

/* Maps the memfd `fd`, which is borrowed, and which the client has sealed against resizing. */
int lease_share_page(struct lease *lease, int fd, struct errmsg *errmsg);

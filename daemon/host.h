/* SPDX-License-Identifier: MIT */
/* Takes what only a privileged process can: the socket, the LSM and the rotation interval. */
#pragma once

#include "daemon/options.h"
#include "daemon/restart/host_facts.h"

/* Ends by dropping privileges. A simulated broker takes only the socket. */
int host_open(struct host *host, const struct options *options, const struct settings *config,
              const struct catalog *catalog, struct errmsg *errmsg);

/* Serves --restore-rotation. This reads no configuration, so a bad one cannot stop it. */
int host_restore_rotation(struct errmsg *errmsg);

/* SPDX-License-Identifier: MIT */
/*
 * The keeper is the process that was started. It shares its descriptor table with the process that
 * serves, so events and connections outlive that process, and one close is still the last.
 *
 * The keeper starts a new serving process after a crash or a hang, and executes the new binary for
 * an upgrade. It reads nothing from clients. It opens and closes nothing while a serving process
 * runs, because that process closes whatever it finds open and cannot account for.
 */
#pragma once

#include "daemon/restart/state_file.h"
#include "daemon/server/systemd.h"

enum {
    KEEPER_FORKED = -1,
};

/*
 * Returns KEEPER_FORKED in each serving process, with SIGTERM, SIGINT and SIGHUP blocked. In the
 * keeper it returns the exit status.
 */
int keeper_run(struct state_file *file, char **argv);

/* Has the keeper tell systemd, which listens only to the process that it started. */
void keeper_tell(enum systemd_news news);

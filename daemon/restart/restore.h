/* SPDX-License-Identifier: MIT */
/*
 * Rebuilds a new broker from a journal. The steps are, in order:
 *
 *     restore_load()        loads every record, and changes no event
 *     (the caller)          closes the descriptors that nothing has claimed
 *     restore_take_over()   settles what was half done, and saves everything
 *     restore_resume()      collects the dead, plans afresh, and takes up the waiting requests
 *     (the caller)          serves the request that was in flight
 *     restore_announce()    tells clients of the leases that ended around the restart
 */
#pragma once

#include "daemon/restart/store.h"

/*
 * `recovery` needs its index and its descriptors. Without a server, the caller sets `client` in
 * the index for each peer. After a failure the process must exit without freeing anything.
 */
int restore_load(struct recovery *recovery, struct store *store, struct errmsg *errmsg);

void restore_take_over(struct recovery *recovery, struct store *store);

/* With a server, call server_collect_peers() first. */
void restore_resume(struct recovery *recovery, struct broker *broker);

void restore_announce(struct broker *broker);

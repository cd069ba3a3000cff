/* SPDX-License-Identifier: MIT */
/*
 * A lease's record has three parts: its client, its request and results, and what it has in the
 * kernel. A lease that had begun to close is restored as ended, from the first two. Of a lease
 * that cannot be restored at all, the first part says whom to tell.
 */
#pragma once

#include "daemon/restart/recovery.h"

void lease_save(struct facts *facts, struct lease *lease);
void lease_load(struct facts *facts);

void tie_save(struct facts *facts, struct tie *tie);

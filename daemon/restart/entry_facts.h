/* SPDX-License-Identifier: MIT */
/* The facts of a granted pool entry: its event groups, and their baselines and estimates. */
#pragma once

#include "daemon/restart/recovery.h"

/* Saves `entry` or, if that is NULL, loads an entry into the lease and into its pool. */
void pool_entry_facts(struct facts *facts, struct lease *lease, struct pool_entry *entry);

void estimate_facts(struct facts *facts, struct estimate *estimate);

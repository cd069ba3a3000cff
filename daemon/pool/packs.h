/* SPDX-License-Identifier: MIT */
/* Decides which of an entry's event groups share a kernel group, using arbiter/pack.h. */
#pragma once

#include "daemon/pool/pool.h"

/* Forms a task entry's kernel groups and clocks, once the plan has said how much room it has. */
int pool_entry_form_groups(struct pool_entry *entry);

/* Packs or unpacks a CPU-wide entry's groups to suit the plan. */
void pool_entry_regroup(struct pool_entry *entry);

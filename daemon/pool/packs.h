/* SPDX-License-Identifier: MIT */
/* Puts event groups together into the kernel groups that the kernel rotates. */
#pragma once

#include "daemon/pool/pool.h"

/* Forms a task entry's kernel groups and clocks, once the plan has said how much room it has. */
int pool_entry_form_groups(struct pool_entry *entry);

/* Tells the arbiter which entries may be packed, and with which pads. Call this before a plan. */
void pool_prepare_packs(struct pool *pool);

/* Packs or unpacks the groups of CPU-wide and cgroup entries, to suit a new plan. Marks as
 * `switching` the entries whose packs it has opened. */
void pool_regroup(struct pool *pool, uint64_t epoch);

/* Keeps a CPU-wide entry's groups out of all later packs, and makes pool_replan() plan again. */
void pool_entry_refuse_packs(struct pool_entry *entry);

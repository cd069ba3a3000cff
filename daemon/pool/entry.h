/* SPDX-License-Identifier: MIT */
/* Adds an entry to its pool, reads it, and removes it. */
#pragma once

#include "daemon/pool/pool.h"

/* Puts an entry whose event groups are complete into its pool, as queued. */
int pool_entry_enter(struct pool_entry *entry);

/* Makes the arbiter count the entry only while `cgroup` runs, or on whole CPUs if that is NULL. */
void pool_entry_set_cgroup(struct pool_entry *entry, const struct cgroup *cgroup);

/* Extends a CPU-wide entry to a CPU that has come online. The next switch opens its events. */
int pool_entry_add_cpu(struct pool_entry *entry, int cpu);

/* Changes the CPUs on which the arbiter counts the entry, whether or not it fits there. When out of
 * memory, this leaves them as they were. */
int pool_entry_set_cpus(struct pool_entry *entry, const struct cpuset *cpus);

/* Lets the entry use the counters of `hold`, or of no hold if that is NULL. */
void pool_entry_set_hold(struct pool_entry *entry, const struct demand *hold);

/* Moves the entries that are inside the hold `from` into the hold `to`, which may be NULL. */
void pool_entry_pass_hold(const struct pool_entry *from, const struct demand *to);

/*
 * Gives up a granted entry's room while its lease tries new events, or takes the room back. The
 * entry's events stay as they are until the next plan.
 */
void pool_entry_set_replaced(struct pool_entry *entry, bool is_replaced);

static inline struct pool_entry *pool_entry_of_demand(const struct demand *demand)
{
    return demand ? CONTAINER_OF(demand, struct pool_entry, set.demand) : NULL;
}

/* Updates the entry's estimates, and notes in the entry and the pool what the read has found. */
void pool_entry_read(struct pool_entry *entry, uint64_t epoch);

/* Does the same more cheaply, for an entry that the kernel is rotating. */
void pool_entry_read_quickly(struct pool_entry *entry, uint64_t epoch);

/* Closes the entry's events, and makes its demand queued again. */
void pool_entry_withdraw(struct pool_entry *entry);
void pool_entry_free(struct pool_entry *entry);

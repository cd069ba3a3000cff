/* SPDX-License-Identifier: MIT */
/*
 * Does for the rig's broker what the keeper and the server do for a real one: saves its state after
 * each turn, and restores it after a crash.
 *
 * A crash is a longjmp from a crash point. Those are the start and end of each turn, and of each
 * backend call that changes the machine or takes something from it. The simulator survives, and the
 * answers and notices of the unfinished turn are never sent. Every pointer to a lease is then
 * stale.
 */
#pragma once

#include "daemon/restart/store.h"
#include "tests/unit/rig.h"

struct crash {
    const struct turn *turn;
    bool was_in_turn, was_restoring;
    bool has_lost_notices; /* the unfinished turn had taken BPF's notice of a new cgroup */
    const struct recovery *recovery;
};

/* Calls rig_start(), and notes from then on what a crash would have to free. */
void keeper_start_rig(const char *machine);

/*
 * Call this after keeper_start_rig(). `on_load` may be NULL. It is called once the new broker has
 * loaded its leases, and before that broker touches their events.
 */
void keeper_start(void (*on_load)(const struct crash *crash));

/* Calls rig_stop(), frees what the crashed brokers left, and fails if the last one has leaked. */
void keeper_stop(void);

/* Makes the broker crash after it has passed this many crash points. */
void keeper_crash_after(unsigned points);

/* Cancels that, and returns whether the crash had happened. */
bool keeper_stop_crashing(void);

/* Crashes the broker between two turns, lets `downtime` pass, and restores it. */
void keeper_restart(uint64_t downtime);

/* Returns the store that the broker saves to. */
struct store *keeper_store(void);

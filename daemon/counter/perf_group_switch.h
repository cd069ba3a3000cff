/* SPDX-License-Identifier: MIT */
/* Enables and disables a kernel group's counters, and changes whether it is pinned. */
#pragma once

#include "daemon/counter/group_counter.h"

/* A switch first disables the unwanted counters of all groups, and then enables the wanted ones. */
void perf_group_disable(struct perf_group *group, uint64_t epoch);
void perf_group_enable(struct perf_group *group);

/*
 * Makes a CPU-wide group pinned or flexible. With `overlap`, the new group opens before the old one
 * closes, so no time is missed.
 */
void perf_group_repin(struct perf_group *group, bool pinned, bool overlap);

/* Enables a group that is already on, which recovers a pin that lost its counter in a child. */
void perf_group_reenable(struct perf_group *group);

/* Records that the target has run exec, so enable_on_exec is spent. */
void perf_group_note_exec(struct perf_group *group);

/*
 * These briefly enable a dummy group to delay the kernel's rotation; see pool/shift.h. The rest of
 * the broker still sees the group as off.
 */
bool perf_group_start_shift(struct perf_group *group);
void perf_group_end_shift(struct perf_group *group);

/*
 * Takes over a group that an earlier process may have left half switched, or has closed. The
 * group's readers see a loss. The next plan opens a closed group that needs room.
 */
void perf_group_recover(struct perf_group *group);

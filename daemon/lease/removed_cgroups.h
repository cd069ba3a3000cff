/* SPDX-License-Identifier: MIT */
/*
 * Keeps the final rows of a pattern's removed cgroups until they have been read.
 *
 * A standing lease has many readers, and each gets those rows once. The lease also keeps them for
 * two minutes, for readers that connect anew each time. It then adds them to one row for all
 * cgroups that were removed earlier. A detached lease does that only when it has too many.
 */
#pragma once

#include "daemon/lease/lease.h"

void lease_cgroup_keep_final_rows(struct lease *lease, struct lease_cgroup *cgrp);

/* Adds a partial row that stands for the cgroups which were not counted at all. */
void lease_add_missed_row(struct lease *lease);

/* Adds that row if the lease has had to skip a cgroup since the last call. */
void lease_note_misses(struct lease *lease);

/* The client has read every cgroup whose `removal` is at most the value returned. */
uint64_t lease_removals_read(const struct lease *lease, const struct client *client);
void lease_note_read(struct lease *lease, const struct client *client);
void lease_forget_reader(struct lease *lease, const struct client *client);

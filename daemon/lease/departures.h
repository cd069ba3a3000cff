/* SPDX-License-Identifier: MIT */
/*
 * The final rows of a pattern's removed cgroups, kept until they have been read.
 *
 * A standing lease has many readers, who each get such rows once. It keeps them for two minutes
 * besides, for readers that connect afresh each time, and then adds them to one row for them all.
 */
#pragma once

#include <stdint.h>

struct client;
struct lease;
struct ward;

/* The ward's rows are final. */
void ward_depart(struct ward *ward);

/* Gives a cgroup that was not counted at all a partial row to show for it. */
void lease_add_missed_row(struct lease *lease);

/* Which departures a client has had: those whose `departure` is at most this. */
uint64_t lease_departures_read(const struct lease *lease, const struct client *client);
void lease_note_read(struct lease *lease, const struct client *client);
void lease_forget_reader(struct lease *lease, const struct client *client);

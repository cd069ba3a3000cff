/* SPDX-License-Identifier: MIT */
/*
 * Direct self-monitoring. No descriptor leaves the broker, so the lease is a hold on the thread,
 * and the library opens events of its own in the room that it keeps.
 */
#pragma once

#include "client/lib/conn.h"

/* Returns why the thread cannot count these events itself, or NULL after setting *needs_counters.
 */
const char *direct_find_obstacle(const struct pmuc_snapshot *encodings, bool *needs_counters);

/* Opens the events and sets lease->direct. Takes ownership of `encodings`, even on failure. */
int direct_open(struct pmuc_lease *lease, struct pmuc_snapshot *encodings, bool counting);

/* Accepts NULL. */
void direct_free(struct direct *direct, bool is_ours);

size_t direct_rows(const struct direct *direct);
int direct_read(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size);
/* `order` is WIRE_START, WIRE_STOP or WIRE_RESET. */
int direct_control(struct pmuc_lease *lease, enum wire_type order);

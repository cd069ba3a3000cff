/* SPDX-License-Identifier: MIT */
/*
 * PMUC_DIRECT lets a thread read its own counters without a round trip. The broker never passes
 * descriptors out. So the lease is a hold on the thread, and the library opens its own perf events
 * on the counters that the hold keeps free.
 */
#pragma once

#include "client/lib/direct_plan.h"

/* Opens the events and sets lease->direct. Takes the plan's `encodings`, even on failure. */
int direct_open(struct pmuc_lease *lease, const struct direct_plan *plan, bool counting);

/* Accepts NULL. */
void direct_free(struct direct *direct, bool is_ours);

size_t direct_rows(const struct direct *direct);
int direct_read(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size);
/* `order` is WIRE_START, WIRE_STOP or WIRE_RESET. */
int direct_control(struct pmuc_lease *lease, enum wire_type order);

/* SPDX-License-Identifier: MIT */
/*
 * Direct self-monitoring. No descriptor leaves the broker, so the lease is a hold on the thread,
 * and the library opens events of its own in the room that it keeps.
 */
#pragma once

#include "client/lib/conn.h"

typedef int lease_reserver(struct pmuc_conn *conn, const struct pmuc_request *request,
                           struct pmuc_lease **lease);

/* Falls back on an ordinary pinned lease, which then has the reason. */
int direct_reserve(struct pmuc_conn *conn, const struct pmuc_request *request,
                   lease_reserver *reserve, struct pmuc_lease **lease);

/* Accepts NULL. */
void direct_free(struct direct *direct, bool is_ours);

size_t direct_rows(const struct direct *direct);
int direct_read(struct pmuc_lease *lease, struct pmuc_count *counts, size_t n, size_t size);
/* `order` is WIRE_START, WIRE_STOP or WIRE_RESET. */
int direct_control(struct pmuc_lease *lease, enum wire_type order);

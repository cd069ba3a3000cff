/* SPDX-License-Identifier: MIT */
/*
 * Keeps the CPU-wide tracker's rings for a moment after its last family has left. Opening and
 * mapping them costs more than the rest of a grant, and short leases tend to come in series.
 *
 * Nobody reads spare rings, and they are not saved, so a restart closes them.
 */
#pragma once

#include "daemon/pmu/linux/task_records.h"

/* A zeroed struct is empty. */
struct spare_rings {
    struct task_records records;
    bool has_timer;
    int timer_fd; /* in the epoll set of the records' `tasks`, with this struct as its data */
};

/* Takes over rings that have lost no record. `self` must have none. */
void spare_rings_keep(struct spare_rings *self, struct task_records *records);

/* Moves the rings to `records`. Returns false if there are none. */
bool spare_rings_take(struct spare_rings *self, struct task_records *records);

/* Closes the rings and the timer. The caller must do so when the timer has fired. */
void spare_rings_clear(struct spare_rings *self);

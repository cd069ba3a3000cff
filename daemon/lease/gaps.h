/* SPDX-License-Identifier: MIT */
/*
 * Finds out whether a lease has counted its whole scope for the whole time.
 *
 * A row is exact only if its counter ran for as long as its reference clock did, and the lease has
 * no gap. A gap is a part of the scope that the clock may have missed too. Each reason for
 * `partial` is a bit of enum pmuc_gap. The reasons that concern the scope are found here, and those
 * that concern a counter's time in counter/eventset_read.c.
 */
#pragma once

#include "daemon/lease/lease.h"

/* Adds a gap unless there is evidence that the whole scope was counted since the last call. */
void lease_update_gaps(struct lease *lease);

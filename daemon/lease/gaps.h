/* SPDX-License-Identifier: MIT */
/*
 * Whether a lease has seen its whole scope for the whole time.
 *
 * A row is exact only if its counter ran for all the time that its clock did, and the lease has no
 * gap. A gap is any part of the scope that the clock may have missed as well. Before rows are
 * published, lease_audit() asks for evidence about each part, and records a gap where there is
 * none.
 */
#pragma once

#include <stdint.h>

struct lease;

struct gaps {
    uint64_t count;
    uint32_t reasons; /* enum pmuc_gap */
};

/* Adds a gap to the lease's own or to a cgroup's, unless there is no reason or it is stopped. */
void gaps_add(struct gaps *gaps, const struct lease *lease, uint32_t reasons);

/* Covers the time since the last call. */
void lease_audit(struct lease *lease);

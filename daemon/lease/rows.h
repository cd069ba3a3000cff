/* SPDX-License-Identifier: MIT */
/* Sums a lease's estimates into the rows that its client reads. */
#pragma once

#include "daemon/lease/lease.h"

/* Allocates `n` zeroed rows, and the sums for them. Returns false when out of memory. */
bool lease_allocate_rows(struct lease *lease, size_t n);

int lease_make_rows(struct lease *lease);
void lease_zero_rows(struct lease *lease);

/* Reads the counters, and updates the rows and the shared page. */
void lease_read(struct lease *lease);

/* Does the same for one cgroup. */
void lease_cgroup_read(struct lease *lease, struct lease_cgroup *cgrp);

/* Copies the rows to the shared page, if the lease has one. */
void lease_write_page(struct lease *lease);

/* Unmaps the broker's side of the shared page. The client's own mapping keeps the last rows. */
void lease_unmap_page(struct lease *lease);

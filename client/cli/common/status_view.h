/* SPDX-License-Identifier: MIT */
/* The broker's status, arranged as status and top show it: who holds what, and who waits. */
#pragma once

#include "pmuclient.h"
#include "proto/request.h"

/* CPUs on which a pool has the same figures and the same holders. */
struct status_view_row {
    struct pmuc_pool_info pool; /* its `cpus` may be more than the row's */
    char *cpus;
    char *holders; /* lease ids, separated by commas */
};

/* All zero is empty. It borrows the snapshot's strings. */
struct status_view {
    struct status_view_row *rows;
    size_t n_rows;
    struct pmuc_lease_info *leases; /* the granted ones by id, then the queue in its order */
    size_t n_leases, n_granted;
};

void status_view_make(struct status_view *view, const struct pmuc_snapshot *status);
void status_view_clear(struct status_view *view);

const char *status_view_scope(const struct pmuc_lease_info *lease);
const char *status_view_lifetime(const struct pmuc_lease_info *lease);

/* What the lease counts, in words. The caller frees it. */
char *status_view_target(const struct pmuc_lease_info *lease);

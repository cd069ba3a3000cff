/* SPDX-License-Identifier: MIT */
/* The broker's status, arranged as status and top show it: who holds what, and who waits. */
#pragma once

#include "pmuclient.h"
#include "proto/request.h"

/* CPUs on which a pool has the same figures and the same holders. */
struct roster_row {
    struct pmuc_pool_info pool; /* its `cpus` may be more than the row's */
    char *cpus;
    char *holders; /* lease ids, separated by commas */
};

/* All zero is empty. It borrows the snapshot's strings. */
struct roster {
    struct roster_row *rows;
    size_t n_rows;
    struct pmuc_lease_info *leases; /* the granted ones by id, then the queue in its order */
    size_t n_leases, n_granted;
};

void roster_make(struct roster *roster, const struct pmuc_snapshot *status);
void roster_clear(struct roster *roster);

const char *roster_scope(const struct pmuc_lease_info *lease);
const char *roster_lifetime(const struct pmuc_lease_info *lease);

/* What the lease counts, in words. The caller frees it. */
char *roster_target(const struct pmuc_lease_info *lease);

/* SPDX-License-Identifier: MIT */
/* The broker's status, arranged for `status` and `top`: who holds which counters, and who waits. */
#pragma once

#include "pmuclient.h"
#include "proto/request.h"

/* A row covers the CPUs on which a pool has the same figures and the same holders. */
struct status_view_row {
    struct pmuc_pool_info pool; /* pool.cpus may cover more CPUs than this row */
    char *cpus;
    char *holders; /* lease ids, separated by commas */
};

/* The view points into the snapshot's strings, so the snapshot must outlive it. */
struct status_view {
    struct status_view_row *rows;
    size_t n_rows;
    struct pmuc_lease_info *leases; /* the granted ones by id, then the queue in its order */
    size_t n_leases, n_granted;
};

void status_view_make(struct status_view *view, const struct pmuc_snapshot *status);
void status_view_clear(struct status_view *view);

/* Returns the value of a total that has no kind or state, or 0 if the status lacks that total. */
uint64_t status_view_total(const struct pmuc_snapshot *status, const char *name);

const char *status_view_scope(const struct pmuc_lease_info *lease);
const char *status_view_lifetime(const struct pmuc_lease_info *lease);

/* Describes the lease's target in words. The caller frees the result. */
char *status_view_target(const struct pmuc_lease_info *lease);

/* Returns the owner's command, and the container or job that it runs in. The caller frees it. */
char *status_view_command(const struct pmuc_lease_info *lease);

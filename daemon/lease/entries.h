/* SPDX-License-Identifier: MIT */
/* Creates and frees pool entries: those of one cgroup, or of the whole lease if `cgrp` is NULL. */
#pragma once

#include "daemon/lease/lease.h"

/* Returns the CPUs on which the lease opens events in a pool. `pool` may be NULL. */
struct cpuset lease_cpus_in(const struct lease *lease, const struct pool *pool);

/* Finds or adds the entry for a pool. Returns NULL when out of memory. */
struct pool_entry *lease_entry_in(struct lease *lease, struct lease_cgroup *cgrp,
                                  struct pool *pool);
void lease_free_entries(struct lease *lease, const struct lease_cgroup *cgrp);

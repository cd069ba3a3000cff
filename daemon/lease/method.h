/* SPDX-License-Identifier: MIT */
/*
 * How a lease's cgroups are counted.
 *
 * The meter shares CPU-wide counters and leaves them on the PMU, so it serves wherever it can. But
 * those counters are taken all the time, whereas the kernel's cgroup events let unrelated cgroups
 * take turns on the same ones. So when their events would not fit together, leases on single
 * cgroups move to the kernel's events, even those that are already counting. None moves back.
 */
#pragma once

#include <stdbool.h>

#include "daemon/lease/lease.h"

/* The meter that the lease would use if it loads, or NULL. */
struct bpf_counter *lease_bpf_counter(const struct lease *lease);

/* Builds a cgroup lease's stakes, for one method or the other. */
int lease_choose_method(struct lease *lease, struct errmsg *errmsg);

/* Before each try at a grant. */
void lease_reconsider_method(struct lease *lease);

/* Refuses a user's kernel cgroup events beside a CPU-wide pin of kernel mode, or the reverse. */
struct stake;
int stake_protect_pins(const struct stake *stake, bool *may_wait, struct errmsg *errmsg);

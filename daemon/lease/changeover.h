/* SPDX-License-Identifier: MIT */
/*
 * Moving leases on single cgroups from the meter to the kernel's events.
 *
 * There is no room for both at once, so each CPU has a moment with neither. The broker spends that
 * moment on the CPU itself, so that the cgroups are not there and their counts stay exact.
 */
#pragma once

#include "daemon/lease/lease.h"

/* Their bids must be `in_cgroup` already. On failure nothing has changed. */
int leases_leave_bpf(struct lease *const *leases, size_t n);

/* SPDX-License-Identifier: MIT */
/*
 * Moves leases on single cgroups from the BPF counter to the kernel's cgroup events.
 *
 * The counters do not suffice for both at once, so each CPU has a moment with neither. The broker
 * runs on that CPU during that moment, so the cgroups cannot, and their counts stay exact.
 */
#pragma once

#include "daemon/lease/lease.h"

/* The leases' demands must be `in_cgroup` already. On failure nothing has changed. */
int leases_leave_bpf(struct lease *const *leases, size_t n);

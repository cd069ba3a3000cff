/* SPDX-License-Identifier: MIT */
/*
 * Chooses whether BPF or the kernel's cgroup events count a lease's cgroups.
 *
 * BPF shares CPU-wide counters and leaves them on the PMU, so it is used wherever it can be. But
 * those counters are taken all the time, whereas the kernel's cgroup events let unrelated cgroups
 * use the same counters in turn. So when their events would not fit together, leases on single
 * cgroups move to the kernel's events, even while counting. No lease moves back.
 */
#pragma once

#include "daemon/broker/state.h"

/* Returns the BPF counter that the lease would use if the program loads, or NULL. */
struct bpf_counter *lease_bpf_counter(const struct lease *lease);

/* Builds a cgroup lease's pool entries for one method or the other. */
int broker_choose_method(struct broker *broker, struct lease *lease, struct errmsg *errmsg);

/* Moves the lease, and others if need be, to the kernel's events if that lets it fit. */
void broker_reconsider_method(struct broker *broker, struct lease *lease);

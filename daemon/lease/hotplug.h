/* SPDX-License-Identifier: MIT */
/* Adapts a lease to CPUs that go offline or come online. */
#pragma once

#include "daemon/lease/lease.h"

/* Closes the lease's events on offline CPUs. Extends the lease to new CPUs if it names none. */
void lease_follow_cpus(struct lease *lease, uint64_t epoch);

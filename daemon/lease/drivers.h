/* SPDX-License-Identifier: MIT */
/* Keeping a pool for each PMU, while drivers are loaded and removed. */
#pragma once

#include "daemon/lease/broker.h"

/* Makes a pool for each PMU of the catalog that needs one and has none. */
int broker_add_pools(struct broker *broker);

/* Finds out, once, whether the debug registers are one pool or two. */
int broker_sort_debug_registers(struct broker *broker);

/*
 * Reads the PMUs again. Ends the leases on those that have gone, and the leases that would keep
 * KVM from giving the core PMU to a guest.
 */
void broker_follow_drivers(struct broker *broker);

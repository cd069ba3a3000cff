/* SPDX-License-Identifier: MIT */
/* Leases while CPUs go offline and come online. */
#pragma once

#include <stdbool.h>

struct broker;
struct lease;

/* Closes the events of offline CPUs, and extends the leases that name no CPUs to the new ones. */
void broker_follow_hotplug(struct broker *broker);

/* Whether the lease is meant for every CPU, and one that it has no events on may have been online.
 */
bool lease_lacks_cpus(const struct lease *lease);

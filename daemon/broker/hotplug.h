/* SPDX-License-Identifier: MIT */
/* Follows CPUs that go offline or come online, and PMU drivers that are loaded or removed. */
#pragma once

#include "daemon/broker/state.h"

void broker_follow_hotplug(struct broker *broker);

/*
 * Scans the PMUs again. Ends the leases on PMUs that have gone, and those that would keep KVM from
 * giving the core PMU to a guest.
 */
void broker_follow_drivers(struct broker *broker);

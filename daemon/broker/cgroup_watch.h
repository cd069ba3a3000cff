/* SPDX-License-Identifier: MIT */
/*
 * Follows the cgroups that are created and removed while leases count them.
 *
 * A new cgroup is reported by inotify and, for a lease that uses BPF, earlier by the BPF program.
 */
#pragma once

#include "daemon/broker/state.h"

void broker_follow_cgroups(struct broker *broker);

/* Tries again to find room for the cgroups that have none. */
void broker_retry_pending_cgroups(struct broker *broker);

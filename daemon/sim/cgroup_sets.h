/* SPDX-License-Identifier: MIT */
/*
 * Implements cgroups_ops on the simulated hierarchy. As with inotify, the broker learns of a change
 * only when it asks, so a cgroup can come and go unseen. The limit on watches is not modelled.
 */
#pragma once

#include "daemon/sim/state.h"

/* Sets `sim->cgroups`. Returns 0 or -ENOMEM. */
int sim_cgroup_sets_new(struct sim *sim);

/* Also closes the sets that are still open. */
void sim_cgroup_sets_free(struct sim *sim);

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

/* How far a set has looked for cgroups. Both numbers are cgroup ids. */
struct sim_cgroup_scan {
    uint64_t base, last_seen;
};

/*
 * A crash of the broker closes every set. The next broker reopens each, and finds its cgroups
 * again, as with linux_cgroups_reopen(). Those two functions return NULL on failure.
 */
struct sim_cgroup_scan sim_cgroup_set_scan(struct cgroup_set *cgroup_set);
void sim_cgroup_sets_close(struct sim *sim);
struct cgroup_set *sim_cgroup_set_reopen(struct sim *sim, const struct cgroup_set_spec *spec,
                                         struct sim_cgroup_scan scan);
struct cgroup *sim_cgroup_set_find_again(struct sim *sim, struct cgroup_set *cgroup_set,
                                         uint64_t id);

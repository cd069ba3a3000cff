/* SPDX-License-Identifier: MIT */
/*
 * Keeps the list of cgroups that a lease counts.
 *
 * A lease that uses BPF has one set of CPU-wide pool entries, and the BPF counter divides their
 * counts between the cgroups. Otherwise each cgroup has entries of its own, with the kernel's
 * cgroup events. broker/cgroup_method.h chooses between the two.
 */
#pragma once

#include "daemon/lease/lease.h"

/*
 * Finds and adds the lease's cgroups. `fd` is the base directory, or -1. `n_patterns` is how many
 * leases with a pattern the owner already has.
 */
int lease_open_cgroup_set(struct lease *lease, int fd, unsigned n_patterns, struct errmsg *errmsg);

/* Describes the cgroups that the lease names, and that its owner may count. */
struct cgroup_set_spec lease_cgroup_set_spec(const struct lease *lease, int fd);

/* Checks that the owner could ask for the cgroup now, without the right `any-cgroup`. */
int lease_recheck_cgroup_set(const struct lease *lease, struct errmsg *errmsg);
int lease_check_cgroup_count(const struct lease *lease, struct errmsg *errmsg);

/* Returns whether the lease's user owns one of the lease's cgroups, or a cgroup above that one. */
bool lease_owns_cgroup(const struct lease *lease, const struct cgroup *cgroup);

/* Returns whether the lease's owner could ask for one of the lease's cgroups now. */
bool lease_may_count_cgroup(const struct lease *lease, const struct cgroup *cgroup);

/* Creates each cgroup's rows and starts the BPF counter, at the grant. */
int lease_start_cgroups(struct lease *lease, struct errmsg *errmsg);

bool lease_follows_cgroups_by_bpf(const struct lease *lease);

/* Both return NULL when out of memory. lease_cgroup_new() alone is for summary rows. */
struct lease_cgroup *lease_cgroup_new(struct lease *lease, uint64_t id, const char *name);
struct lease_cgroup *lease_add_cgroup(struct lease *lease, struct cgroup *cgroup);
struct lease_cgroup *lease_find_cgroup(struct lease *lease, uint64_t id);
int lease_cgroup_make_rows(struct lease *lease, struct lease_cgroup *cgrp);

/* Has the BPF counter count the cgroup from now on. */
int lease_cgroup_watch(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg);
void lease_cgroup_set_pending(struct lease *lease, struct lease_cgroup *cgrp, bool is_pending);

/* Releases everything but the cgroup's rows. */
void lease_cgroup_close(struct lease *lease, struct lease_cgroup *cgrp);
void lease_cgroup_free(struct lease *lease, struct lease_cgroup *cgrp);

/* Closes every cgroup. Their rows stay until they are freed. */
void lease_close_cgroup_set(struct lease *lease);

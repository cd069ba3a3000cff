/* SPDX-License-Identifier: MIT */
/*
 * Adds, reads and deletes the entries of the maps counter_totals and owner_totals. An entry of
 * owner_totals lasts until its cgroup's totals are deleted, or its user is removed.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"
#include "daemon/pmu/bpf/counter_programs.h"
#include "daemon/pmu/bpf_counter_reading.h"

struct counter_totals {
    const struct counter_programs *programs;
    struct bpf_counter_reading *readings, *own_readings; /* a buffer for one value of each map */
    struct list owners;
};

/* Call counter_totals_clear() even after a failure. */
int counter_totals_init(struct counter_totals *self, const struct counter_programs *programs);
void counter_totals_clear(struct counter_totals *self);

/* A cgroup's totals start at zero. Its owners' totals are deleted with them. */
int counter_totals_add_cgroup(struct counter_totals *self, uint64_t id);
void counter_totals_delete_cgroup(const struct counter_totals *self, uint64_t id);

/* bpf_counter_ops describes these. */
int counter_totals_add_owner(struct counter_totals *self, uid_t uid);
void counter_totals_remove_owner(struct counter_totals *self, uid_t uid);
const struct bpf_counter_reading *counter_totals_read(struct counter_totals *self, uint64_t id);
const struct bpf_counter_reading *counter_totals_read_owner(struct counter_totals *self,
                                                            uint64_t id, uid_t uid);

/* Deletes the totals of the users who have not been added. */
void counter_totals_drop_old_owners(const struct counter_totals *self);

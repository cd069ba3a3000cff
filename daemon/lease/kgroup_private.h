/* SPDX-License-Identifier: MIT */
/* Shared by kgroup.c (forming, opening and reading), kgroup_copy.c and kgroup_switch.c. */
#pragma once

#include "daemon/lease/kgroup.h"

/* The group on one thread, with the last figures read from it. */
struct copy {
    pid_t task;
    uint64_t enabled, running;
    struct copy_event {
        int handle;
        uint64_t value;
    } * events;
};

/* `task` is -1 for a CPU-wide group. `leader_flags` are added to the leader's own. */
int copy_open(const struct kgroup *group, struct copy *copy, pid_t task, unsigned leader_flags);
void copy_close(const struct kgroup *group, struct copy *copy, size_t n_open);

/* Takes a reading, and adds the difference to the members that are on if `credit` is set. */
int copy_read(const struct kgroup *group, struct copy *copy, bool credit);

void member_set_on(struct member *member, bool on);
bool kgroup_is_wanted(const struct kgroup *group);

/* Reads every copy, even of a group that is off. */
void kgroup_collect(struct kgroup *group);

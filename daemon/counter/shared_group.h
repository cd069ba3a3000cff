/* SPDX-License-Identifier: MIT */
/*
 * Equal CPU-wide event groups are opened once, however many leases ask for them. They have one
 * shared_group, and one group_counter on each CPU.
 */
#pragma once

#include "daemon/counter/bpf_slots.h"

struct shared_groups {
    struct table by_events;
    struct table counters; /* by key and CPU */
    uint64_t last_key;
};

struct shared_group {
    struct table_entry entry;
    uint64_t key; /* never 0, and never used again */
    unsigned references;
    struct bpf_slots *bpf_slots; /* set while a cgroup lease counts this group by BPF */
    size_t n_events;
    struct encoding encodings[];
};

/* Taking returns NULL when out of memory, and releasing accepts NULL. */
struct shared_group *shared_groups_take(struct shared_groups *all, const struct encoding *encodings,
                                        size_t n);
void shared_groups_release(struct shared_groups *all, struct shared_group *shared);
struct group_counter *shared_groups_take_counter(struct shared_groups *all,
                                                 const struct shared_group *shared, int cpu);
void shared_groups_release_counter(struct shared_groups *all, struct group_counter *counter);

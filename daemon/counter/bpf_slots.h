/* SPDX-License-Identifier: MIT */
/*
 * Connects shared CPU-wide events to the BPF counter, which divides their counts between cgroups.
 *
 * Each event of a shared group has a slot in the BPF program. An event is attached to its slot
 * while it is open and some lease watches it. The slot starts after the event is enabled and stops
 * before the event is disabled, so the program never takes uncounted time for counted.
 */
#pragma once

#include "daemon/counter/group_counter.h"

struct bpf_slots {
    struct bpf_counter *bpf_counter;
    unsigned references;
    uint32_t mask;
    size_t n_slots;
    uint8_t slots[]; /* one for each event; the first slot's times serve for all */
};

/*
 * Takes a reference to `*shared`, creating it with `n` slots if it is NULL. `is_scarce` says that
 * the events need counters, and so may not be running. Returns NULL when slots run out.
 */
struct bpf_slots *bpf_slots_take(struct bpf_slots **shared, struct bpf_counter *bpf_counter,
                                 size_t n, bool is_scarce);

/* The last release frees the slots and sets `*shared` to NULL. */
void bpf_slots_release(struct bpf_slots **shared);

void group_counter_watch(struct group_counter *counter, struct bpf_slots *bpf_slots);
void group_counter_unwatch(struct group_counter *counter);

/* These do nothing for a counter that no lease watches. */
void group_counter_start_bpf(struct group_counter *counter);
void group_counter_stop_bpf(struct group_counter *counter);
void perf_group_detach_bpf(const struct perf_group *group);

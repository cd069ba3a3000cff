/* SPDX-License-Identifier: MIT */
/*
 * How CPU-wide members feed the meter.
 *
 * A wiring gives each of a twin's events a slot. While some lease watches a member, its events are
 * plugged into those slots for as long as they are open, and live for as long as they are on. A
 * slot goes live after its event is enabled and is muted before it is disabled, so that the meter
 * never takes time for counted that was not.
 */
#pragma once

#include "daemon/lease/twin.h"
#include "daemon/pmu/bpf_counter.h"

struct wiring {
    struct bpf_counter *bpf_counter;
    struct twin *twin;
    unsigned references;
    uint32_t mask;
    size_t n_slots;
    uint8_t slots[]; /* by event; the first keeps the time for all */
};

/* `is_scarce`: its events need counters, and so may not be running. NULL when slots run out. */
struct wiring *wiring_take(struct bpf_counter *bpf_counter, struct twin *twin, bool is_scarce);

/* Accepts NULL. */
void wiring_release(struct wiring *wiring);

void member_watch(struct member *member, struct wiring *wiring);
void member_unwatch(struct member *member);

/* These do nothing for a member that nobody watches. */
void member_go_live(struct member *member);
void member_mute(struct member *member);
void kgroup_unplug(const struct kgroup *group);

/* SPDX-License-Identifier: MIT */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What the broker has done to a simulated machine. Tests use it to find leaks and lost pins. */
struct sim_stats {
    size_t handles, targets; /* events and targets that are open now */
    size_t
        cgroup_references; /* cgroup sets and handles, and BPF slots, watches and subscriptions */
    uint64_t calls;        /* opens, closes, enables and reads so far */
    uint64_t pin_failures; /* times that a pinned group found no counter, except in probe() */
};

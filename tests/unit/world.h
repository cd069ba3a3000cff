/* SPDX-License-Identifier: MIT */
/*
 * A random world for the property test: tasks, leases and faults on a simulated machine, with the
 * truth kept beside them. world.c takes the steps, and world-check.c and world-dedup.c judge the
 * broker.
 */
#pragma once

#include "tests/unit/dice.h"
#include "tests/unit/rig.h"

enum {
    WORLD_TASKS = 14,
    WORLD_TENANTS = 12,
    WORLD_EVENTS = 10,
    WORLD_CPUS = 4, /* that tasks run on */
    WORLD_OUTSIDERS = 6,
};

struct world_task {
    pid_t tid, pid; /* 0: the slot is free */
    pid_t parent;
    int cpu;
    bool ancestry_lost;
    uint32_t covered_by; /* a bit for each tenant */
};

/* A user with at most one lease. */
struct tenant {
    struct user *user;
    struct lease *lease; /* once granted */
    struct pmuc_request request;
    bool waiting;
    bool counting;
    bool may_lose; /* it opted into losing time, was revoked, or could be an unknown descendant */
    uint64_t truth[WORLD_EVENTS], last_value[WORLD_EVENTS];
};

struct world {
    struct dice dice;
    const char *const *events;
    bool has_faults;
    bool is_crowd; /* most requests are one user's, and alike */
    bool is_slow;  /* tasks run on during the broker's calls, so the truth is not known */
    uint64_t seed, step;

    struct world_task tasks[WORLD_TASKS];
    struct tenant tenants[WORLD_TENANTS];
    int outsiders[WORLD_OUTSIDERS];
    size_t n_outsiders;
    int cpus[WORLD_CPUS];
    bool offline;

    bool has_clash; /* two leases cover an orphan, and the broker cannot know */
    uint64_t pin_failures;
    uint64_t digest; /* of every decision and count */
    struct world_estimate {
        unsigned grants, refusals, queued, preemptions, exact, scaled, partial, deduplicated;
    } seen;
};

#define world_require(world, condition, ...)                                                       \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            world_describe(world);                                                                 \
            cr_assert_fail(__VA_ARGS__);                                                           \
        }                                                                                          \
    } while (0)

/* `events` ends with NULL. */
void world_start(struct world *world, const char *machine, const char *const *events,
                 uint64_t seed);
void world_slow_down(struct world *world);
void world_step(struct world *world);

/* Lets time pass, and adds what happened to each tenant's truth. */
void world_pass_time(struct world *world, uint64_t nanoseconds);
void world_check_rows(struct world *world, struct tenant *tenant);
void world_check_machine(struct world *world);
void world_check_dedup(struct world *world, struct pool *pool);
void world_digest(struct world *world, uint64_t value);
void world_describe(const struct world *world);

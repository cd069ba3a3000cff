/* SPDX-License-Identifier: MIT */
/*
 * Which counters and extra registers each event needs, learnt by asking the kernel.
 *
 * The kernel publishes no constraints, but it says whether some events could be one group. A few
 * such questions place a new event among the known ones, so an unknown CPU needs no table. The
 * model's numbers for counters are its own, and need not be the hardware's.
 */
#pragma once

#include "daemon/arbiter/load.h"
#include "daemon/pmu/pmu.h"

enum {
    REGISTERS_MAX = 2, /* in one set: Intel's two offcore response registers */
};

struct known_event {
    struct encoding encoding;
    struct load load; /* empty if the struct is unused */
};

/* Some events, to be tried out together. */
struct trial {
    struct encoding events[PMU_GROUP_MAX];
    size_t n;
};

struct constraints {
    struct counter_model model;
    struct pmu *pmu;
    struct pmu_site site;   /* an online CPU that has this PMU */
    struct encoding filler; /* an unconstrained event, with a made-up code */
    bool is_core;
    bool validates_groups; /* otherwise every event is taken to be unconstrained */

    struct known_event examples[CONSTRAINTS_MAX]; /* an event with each constraint */
    /* Events with different values: one more than the set has registers. */
    struct known_event register_examples[REGISTER_SETS_MAX][REGISTERS_MAX + 1];
    bool has_sought_offcore;
    struct known_event *cache;

    int spare_handle; /* see constraints_validate() */
    int error;
};

void constraints_init(struct constraints *self, struct pmu *pmu, bool cpu_wide);
void constraints_clear(struct constraints *self);

/*
 * As the backend's validate(). The first core event on an Intel machine makes the kernel allocate
 * buffers for every CPU, and the last one frees them, each time with a TLB flush on all CPUs. So a
 * disabled filler stays open from the first question until constraints_rest().
 */
size_t constraints_validate(struct constraints *self, const struct trial *trial, int *refusal);
int constraints_probe(struct constraints *self, const struct trial *trial, int cpu);
void constraints_rest(struct constraints *self);

/* Gives the load of one event, or the kernel's errno if the event cannot be opened by itself. */
int constraints_learn(struct constraints *self, const struct encoding *event, struct load *load);

/* Adds events that need what the load's events and holds need. */
void trial_add_load(struct trial *trial, const struct constraints *self, const struct load *load,
                    const struct load *beside);
void trial_add(struct trial *trial, const struct encoding *event, size_t copies);

/* Whether an errno from perf_event_open means "this machine cannot count that". */
bool errno_is_unsupported(int error);

/* SPDX-License-Identifier: MIT */
/*
 * Learns which counters and extra registers each event needs, by asking the kernel.
 *
 * The kernel publishes no constraints, but it says whether some events could form one group. A few
 * such questions place a new event among the known ones, so an unknown CPU needs no table. The
 * model numbers the counters in its own way, which need not be the hardware's.
 */
#pragma once

#include "daemon/arbiter/load.h"
#include "daemon/pmu/pmu.h"

enum {
    REGISTERS_MAX = 2, /* in one set, such as Intel's two offcore response registers */
};

struct known_event {
    struct encoding encoding;
    struct load load; /* empty if the struct is unused */
};

/* A list of events to validate or to probe together. */
struct trial {
    struct encoding events[PMU_GROUP_MAX];
    size_t n;
};

struct constraints {
    struct counter_model model;
    struct pmu *pmu;
    struct pmu_site site;        /* an online CPU that has this PMU */
    struct encoding probe_event; /* an unconstrained event with an arbitrary code */
    bool is_core;
    bool validates_groups; /* if false, every event counts as unconstrained */

    struct known_event examples[CONSTRAINTS_MAX]; /* an event with each constraint */
    /* By register set: events with distinct values, one more than the set has registers. */
    struct known_event register_examples[REGISTER_SETS_MAX][REGISTERS_MAX + 1];
    bool has_sought_offcore;
    struct known_event *cache;

    int spare_handle; /* see constraints_validate() */
    int error;
};

void constraints_init(struct constraints *self, struct pmu *pmu, bool cpu_wide);
void constraints_clear(struct constraints *self);

/*
 * These call the backend's validate() and probe(). On Intel, the first core event makes the kernel
 * allocate buffers for every CPU and the last one frees them, each with a TLB flush on all CPUs. A
 * disabled spare event therefore stays open from the first call until constraints_close_spare().
 */
size_t constraints_validate(struct constraints *self, const struct trial *trial, int *refusal);
int constraints_probe(struct constraints *self, const struct trial *trial, int cpu);
void constraints_close_spare(struct constraints *self);

/* Stores what one event needs in `load`. Returns the kernel's errno if it cannot open alone. */
int constraints_learn(struct constraints *self, const struct encoding *event, struct load *load);

/* Adds example events that need the same counters and registers as `load`. */
void trial_add_load(struct trial *trial, const struct constraints *self, const struct load *load,
                    const struct load *beside);
void trial_add(struct trial *trial, const struct encoding *event, size_t copies);
struct trial trial_of(const struct encoding *event, size_t copies);

/* Returns the constraint in the load of one event. */
unsigned load_constraint(const struct load *load);

/* SPDX-License-Identifier: MIT */
/*
 * CPUs that have the same demands form a class. A placement is one demand in one of its classes.
 * The arbiter's work grows with the number of placements, and not with the number of CPUs.
 */
#pragma once

#include "daemon/arbiter/demand.h"

#define PLACEMENT_NONE SIZE_MAX

struct cpu_class {
    struct cpuset cpus;
    int first_cpu;
    const struct demand **demands; /* the CPU-wide ones first, otherwise in the input's order */
    size_t n_demands, n_wide;

    /* corun.c fills in these. */
    size_t first_set, n_sets; /* the first set has only CPU-wide demands */
    struct load fixed;        /* the CPU-wide pins and holds that have been placed */
    uint64_t *keys;           /* the keys of the shared groups in those pins */
    size_t n_keys;
};

struct cpu_classes {
    struct cpu_class *list; /* sorted by first CPU; there is at least one class */
    size_t n;
    uint16_t *class_of;          /* indexed by CPU */
    size_t *first_placement;     /* indexed by demand, with one more entry at the end */
    uint16_t *placement_classes; /* each placement's class; ascending within a demand */
    const struct demand **class_demands;
};

/* The caller must call cpu_classes_clear() afterwards, even on failure. */
int cpu_classes_build(struct cpu_classes *classes, const struct pool_demand *input);
void cpu_classes_clear(struct cpu_classes *classes);

static inline size_t cpu_classes_first_placement(const struct cpu_classes *classes,
                                                 const struct demand *demand)
{
    return classes->first_placement[demand->index];
}

static inline size_t cpu_classes_end_placement(const struct cpu_classes *classes,
                                               const struct demand *demand)
{
    return classes->first_placement[demand->index + 1];
}

size_t cpu_classes_find_placement(const struct cpu_classes *classes, const struct demand *demand,
                                  size_t cpu_class);

static inline bool cpu_class_has_demand(const struct cpu_class *cpu_class,
                                        const struct demand *demand)
{
    return cpuset_has(demand->cpus, cpu_class->first_cpu);
}

bool cpu_class_has_key(const struct cpu_class *cpu_class, uint64_t key);

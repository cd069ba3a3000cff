/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/cpu_class.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

/* A CPU class under construction, while each demand's CPUs split the classes further. */
struct part {
    uint16_t size;
    /* How many of the part's CPUs belong to the current demand, and have not moved yet. */
    uint16_t inside;
    /* The part that those CPUs move to, or 0. After the last demand, the part's class plus 1. */
    uint16_t split_to;
};

static void parts_split(struct part *parts, size_t *n_parts, uint16_t *part_of,
                        const struct cpuset *cpus)
{
    cpuset_each(cpu, cpus)
        parts[part_of[cpu]].inside++;
    cpuset_each(cpu, cpus) {
        struct part *part = &parts[part_of[cpu]];

        if (!part->split_to && part->inside == part->size) {
            part->inside = 0;
        } else if (part->inside) {
            if (!part->split_to)
                part->split_to = (uint16_t)(*n_parts)++;
            part_of[cpu] = part->split_to;
            parts[part->split_to].size++;
            part->size--;
            if (!--part->inside)
                part->split_to = 0;
        }
    }
}

/* Gives the demand's CPUs in this pool. Returns false if the previous demand has the same CPUs. */
static bool demand_has_new_cpus(const struct pool_demand *input, size_t d, struct cpuset *cpus)
{
    if (d > 0 && cpuset_equal(input->demands[d]->cpus, input->demands[d - 1]->cpus))
        return false;
    *cpus = *input->demands[d]->cpus;
    cpuset_intersect(cpus, &input->cpus);
    return true;
}

static int cpu_classes_find(struct cpu_classes *classes, const struct pool_demand *input)
{
    const unsigned n_cpus = cpuset_count(&input->cpus);
    AUTO(free_memory) struct part *parts = NULL;
    size_t n_parts = 1;
    struct cpuset cpus;

    if (!ARRAY_NEW(parts, n_cpus) || !ARRAY_NEW(classes->class_of, CPUSET_MAX))
        return -ENOMEM;
    parts->size = (uint16_t)n_cpus;
    for (size_t d = 0; d < input->n_demands; d++)
        if (demand_has_new_cpus(input, d, &cpus) && !cpuset_equal(&cpus, &input->cpus))
            parts_split(parts, &n_parts, classes->class_of, &cpus);
    if (!ARRAY_NEW(classes->list, n_parts))
        return -ENOMEM;
    classes->list->first_cpu = -1;
    cpuset_each(cpu, &input->cpus) {
        struct part *part = &parts[classes->class_of[cpu]];

        if (!part->split_to) {
            classes->list[classes->n].first_cpu = cpu;
            part->split_to = (uint16_t)++classes->n;
        }
        classes->class_of[cpu] = (uint16_t)(part->split_to - 1);
        cpuset_add(&classes->list[part->split_to - 1].cpus, cpu);
    }
    classes->n = n_parts;
    return 0;
}

static bool cpu_classes_add_placement(struct cpu_classes *classes, size_t *n_placements,
                                      size_t cpu_class)
{
    if (!ARRAY_GROW(classes->placement_classes, *n_placements))
        return false;
    classes->placement_classes[(*n_placements)++] = (uint16_t)cpu_class;
    classes->list[cpu_class].n_demands++;
    return true;
}

static int cpu_classes_find_placements(struct cpu_classes *classes, const struct pool_demand *input)
{
    bool has_room = ARRAY_NEW(classes->first_placement, input->n_demands + 1);
    size_t n_placements = 0;
    struct cpuset cpus;

    for (size_t d = 0; has_room && d < input->n_demands; d++) {

        if (!demand_has_new_cpus(input, d, &cpus)) {
            for (size_t p = classes->first_placement[d - 1];
                 has_room && p < classes->first_placement[d]; p++)
                has_room = cpu_classes_add_placement(classes, &n_placements,
                                                     classes->placement_classes[p]);
        } else if (!cpuset_is_empty(&cpus) && cpuset_equal(&cpus, &input->cpus)) {
            for (size_t c = 0; has_room && c < classes->n; c++)
                has_room = cpu_classes_add_placement(classes, &n_placements, c);
        } else {
            cpuset_each(cpu, &cpus)
                if (has_room && classes->list[classes->class_of[cpu]].first_cpu == cpu)
                    has_room =
                        cpu_classes_add_placement(classes, &n_placements, classes->class_of[cpu]);
        }
        classes->first_placement[d + 1] = n_placements;
    }
    return has_room && ARRAY_NEW(classes->class_demands, n_placements) ? 0 : -ENOMEM;
}

static void cpu_classes_list_demands(struct cpu_classes *classes, const struct pool_demand *input,
                                     bool wide)
{
    for (size_t d = 0; d < input->n_demands; d++) {
        if (demand_is_cpu_wide(input->demands[d]) != wide)
            continue;
        for (size_t p = classes->first_placement[d]; p < classes->first_placement[d + 1]; p++) {
            struct cpu_class *cpu_class = &classes->list[classes->placement_classes[p]];

            cpu_class->demands[cpu_class->n_demands++] = input->demands[d];
            cpu_class->n_wide += wide;
        }
    }
}

int cpu_classes_build(struct cpu_classes *classes, const struct pool_demand *input)
{
    *classes = (struct cpu_classes){0};
    if (cpu_classes_find(classes, input) < 0 || cpu_classes_find_placements(classes, input) < 0)
        return -ENOMEM;
    for (size_t c = 0, used = 0; c < classes->n; c++) {
        classes->list[c].demands = classes->class_demands + used;
        used += classes->list[c].n_demands;
        classes->list[c].n_demands = 0;
    }
    cpu_classes_list_demands(classes, input, true);
    cpu_classes_list_demands(classes, input, false);
    return 0;
}

void cpu_classes_clear(struct cpu_classes *classes)
{
    free(classes->list);
    free(classes->class_of);
    free(classes->first_placement);
    free(classes->placement_classes);
    free(classes->class_demands);
    *classes = (struct cpu_classes){0};
}

size_t cpu_classes_find_placement(const struct cpu_classes *classes, const struct demand *demand,
                                  size_t cpu_class)
{
    const size_t end = cpu_classes_end_placement(classes, demand);
    size_t low = cpu_classes_first_placement(classes, demand), high = end;

    if (high - low == classes->n)
        return low + cpu_class;
    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (classes->placement_classes[middle] < cpu_class)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && classes->placement_classes[low] == cpu_class ? low : PLACEMENT_NONE;
}

bool cpu_class_has_key(const struct cpu_class *cpu_class, uint64_t key)
{
    for (size_t i = 0; key && i < cpu_class->n_keys; i++)
        if (cpu_class->keys[i] == key)
            return true;
    return false;
}

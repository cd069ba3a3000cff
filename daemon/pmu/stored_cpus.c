/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/stored_cpus.h"

#include <errno.h>
#include <stdlib.h>

const struct cpuset no_cpus;

/* Returns NULL if the set has no copy of its own. */
static struct cpuset *stored_cpus_copy(const struct cpuset *stored, const struct pmu *pmu)
{
    return stored == &pmu->possible_cpus || stored == &no_cpus ? NULL : (struct cpuset *)stored;
}

int stored_cpus_set(const struct cpuset **stored, const struct cpuset *cpus, const struct pmu *pmu)
{
    struct cpuset *copy = stored_cpus_copy(*stored, pmu);

    if (!copy && cpuset_equal(cpus, &pmu->possible_cpus)) {
        *stored = &pmu->possible_cpus;
        return 0;
    }
    if (!copy && !(copy = malloc(sizeof *copy)))
        return -ENOMEM;
    *copy = *cpus;
    *stored = copy;
    return 0;
}

int stored_cpus_add(const struct cpuset **stored, int cpu, const struct pmu *pmu)
{
    struct cpuset cpus = **stored;

    cpuset_add(&cpus, cpu);
    return stored_cpus_set(stored, &cpus, pmu);
}

void stored_cpus_free(const struct cpuset *stored, const struct pmu *pmu)
{
    free(stored_cpus_copy(stored, pmu));
}

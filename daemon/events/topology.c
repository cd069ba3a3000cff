/* SPDX-License-Identifier: MIT */
#include "daemon/events/topology.h"

#include <fcntl.h>
#include <limits.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/sysfs.h"

/* These files list the CPUs in each kind of domain, from the smallest kind to the largest. */
static const char *const domains[] = {
    "topology/core_cpus_list", "topology/cluster_cpus_list", "cache/index3/shared_cpu_list",
    "topology/die_cpus_list",  "topology/package_cpus_list",
};

struct topology {
    uint16_t domain_of[COUNT_OF(domains)][CPUSET_MAX]; /* the domain's first CPU plus 1, or 0 */
};

static bool cpus_read_list(const char *path, struct cpuset *cpus)
{
    struct cpuset_text list;

    return sysfs_read(AT_FDCWD, path, list.text, sizeof list.text) == 0 &&
           cpuset_parse(cpus, list.text) == 0;
}

struct topology *topology_load(const char *sysfs)
{
    struct topology *topology = calloc(1, sizeof *topology);
    struct cpuset online, members;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/devices/system/cpu/online", sysfs);
    if (!topology || !cpus_read_list(path, &online))
        return topology;
    for (size_t d = 0; d < COUNT_OF(domains); d++) {
        cpuset_each(cpu, &online) {
            snprintf(path, sizeof path, "%s/devices/system/cpu/cpu%d/%s", sysfs, cpu, domains[d]);
            if (topology->domain_of[d][cpu] || !cpus_read_list(path, &members))
                continue;
            cpuset_each(member, &members)
                topology->domain_of[d][member] = (uint16_t)(cpu + 1);
        }
    }
    return topology;
}

int topology_find_reader(const struct topology *topology, const struct cpuset *cpumask, int cpu)
{
    for (size_t d = 0; d < COUNT_OF(domains); d++) {
        const uint16_t *domain_of = topology->domain_of[d];

        cpuset_each(reader, cpumask)
            if (domain_of[cpu] && domain_of[reader] == domain_of[cpu])
                return reader;
    }
    return -1;
}

/* SPDX-License-Identifier: MIT */
#include "client/slurm/job_cpus.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

/*
 * slurmstepd's own translation of cores to CPUs. No header declares it, so it is weak: without it,
 * the plug-in still loads. The list that it allocates lasts as long as the step.
 */
__attribute__((weak, visibility("default"))) int xcpuinfo_abs_to_mac(char *cores, char **cpus);

/* The file is empty or absent unless cgroup.conf has ConstrainCores=yes. */
static bool job_cpus_read_cpuset(struct cpuset *cpus, const char *job_cgroup)
{
    char path[PATH_MAX + 16];
    struct cpuset_text list = {""};

    snprintf(path, sizeof path, "%s/cpuset.cpus", job_cgroup);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool was_read = fgets(list.text, sizeof list.text, file);
    fclose(file);
    list.text[strcspn(list.text, "\n")] = '\0';
    return was_read && cpuset_parse(cpus, list.text) == 0 && !cpuset_is_empty(cpus);
}

int job_cpus_find(struct cpuset *cpus, const char *job_cgroup, char *cores, struct reason *reason)
{
    char *list;

    if (job_cpus_read_cpuset(cpus, job_cgroup))
        return 0;
    if (cores && xcpuinfo_abs_to_mac && xcpuinfo_abs_to_mac(cores, &list) == 0 &&
        cpuset_parse(cpus, list) == 0 && !cpuset_is_empty(cpus))
        return 0;
    return reason_set(reason, -EOPNOTSUPP,
                      "Slurm does not say which CPUs are the job's; the site must set "
                      "TaskPlugin=task/cgroup and ConstrainCores=yes");
}

int job_cpus_bind(const struct cpuset *cpus, struct reason *reason)
{
    cpu_set_t mask[CPUSET_MAX / CPU_SETSIZE];

    if (sched_getaffinity(0, sizeof mask, mask) == 0) {
        for (int cpu = 0; cpu < CPUSET_MAX; cpu++)
            if (!cpuset_has(cpus, cpu))
                CPU_CLR_S((size_t)cpu, sizeof mask, mask);
        if (sched_setaffinity(0, sizeof mask, mask) == 0)
            return 0;
    }
    return reason_set(reason, -EINVAL,
                      "cannot keep the task on the job's CPUs: %s; leave out --cpu-bind",
                      strerror(errno));
}

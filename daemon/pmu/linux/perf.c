/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/perf.h"

#include <errno.h>
#include <sys/syscall.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

static int perf_open_with(const struct perf_event_attr *attr, int subject, int cpu, int leader,
                          unsigned long flags)
{
    const long fd =
        syscall(SYS_perf_event_open, attr, subject, cpu, leader, flags | PERF_FLAG_FD_CLOEXEC);

    return fd < 0 ? -errno : (int)fd;
}

int perf_open(const struct perf_event_attr *attr, pid_t task, int cpu, int leader)
{
    return perf_open_with(attr, task, cpu, leader, 0);
}

int perf_open_cgroup(const struct perf_event_attr *attr, int directory, int cpu, int leader)
{
    return perf_open_with(attr, directory, cpu, leader, PERF_FLAG_PID_CGROUP);
}

struct perf_event_attr perf_attr(const struct encoding *encoding, unsigned flags)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = encoding->type,
        .config = encoding->config,
        .config1 = encoding->config1,
        .config2 = encoding->config2,
        .bp_type = encoding->bp_type,
        /* Precision is about where a sample lands; x86 refuses it on an event that only counts. */
        .precise_ip = 0,
        .exclude_user = !!(encoding->exclude & EXCLUDE_USER),
        .exclude_kernel = !!(encoding->exclude & EXCLUDE_KERNEL),
        .exclude_hv = !!(encoding->exclude & EXCLUDE_HV),
        .exclude_idle = !!(encoding->exclude & EXCLUDE_IDLE),
        .exclude_host = !!(encoding->exclude & EXCLUDE_HOST),
        .exclude_guest = !!(encoding->exclude & EXCLUDE_GUEST),
        .pinned = !!(flags & PMU_PINNED),
        .disabled = !!(flags & PMU_DISABLED),
        .inherit = !!(flags & PMU_INHERIT),
        .enable_on_exec = !!(flags & PMU_ON_EXEC),
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
}

struct perf_event_attr perf_dummy_attr(unsigned flags)
{
    return perf_attr(&encoding_dummy, flags);
}

int perf_read(int fd, struct pmu_reading *reading)
{
    uint64_t words[3 + PMU_GROUP_MAX];
    const ssize_t length = read(fd, words, sizeof words);

    if (length < 0)
        return -errno;
    if (length == 0)
        return -ENODATA;
    if ((size_t)length < 3 * sizeof *words || (size_t)length != (3 + words[0]) * sizeof *words)
        return -EIO;
    reading->n = words[0];
    reading->enabled = words[1];
    reading->running = words[2];
    memcpy(reading->values, words + 3, reading->n * sizeof *words);
    return 0;
}

uint64_t clock_read(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

int cpus_read(const char *name, struct cpuset *cpus)
{
    char path[64];
    struct cpuset_text list;

    snprintf(path, sizeof path, "/sys/devices/system/cpu/%s", name);
    AUTO(close_file) FILE *file = fopen(path, "re");
    if (!file)
        return -errno;
    return fgets(list.text, sizeof list.text, file) ? cpuset_parse(cpus, list.text) : -EIO;
}

/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/perf.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <time.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/proc.h"

enum {
    PLACEHOLDER_PERIOD = 1 << 30, /* a sampler sets the real period */
};

int perf_open_as(const struct perf_event_attr *attr, const struct pmu_open *open)
{
    const unsigned long flags = open->flags & PMU_CGROUP ? PERF_FLAG_PID_CGROUP : 0;
    const long fd = syscall(SYS_perf_event_open, attr, open->task, open->cpu, open->leader,
                            flags | PERF_FLAG_FD_CLOEXEC);

    return fd < 0 ? -errno : (int)fd;
}

int perf_open(const struct perf_event_attr *attr, pid_t task, int cpu, int leader)
{
    return perf_open_as(attr, &(struct pmu_open){.task = task, .cpu = cpu, .leader = leader});
}

struct perf_event_attr perf_attr(const struct encoding *encoding, unsigned flags)
{
    const bool is_sampled = encoding->role == ROLE_SAMPLED;

    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = encoding->type,
        .config = encoding->config,
        .config1 = encoding->config1,
        .config2 = encoding->config2,
        .bp_type = encoding->bp_type,
        /* precise_ip matters only to samples, and x86 refuses it on an event that only counts. */
        .precise_ip = is_sampled ? encoding->precise & 3U : 0,
        .sample_period = is_sampled ? PLACEHOLDER_PERIOD : 0,
        .sample_type = encoding->branches ? PERF_SAMPLE_BRANCH_STACK : 0,
        .branch_sample_type = encoding->branches,
        /* The events of a group, and those that share a ring, must agree on a clock. */
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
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

int perf_read(int fd, struct pmu_reading *reading)
{
    uint64_t words[3 + 3 * PMU_GROUP_MAX];
    const ssize_t length = read(fd, words, sizeof words);

    if (length < 0)
        return -errno;
    if (length == 0)
        return -ENODATA;
    const size_t n_words = (size_t)length / sizeof *words;
    if (n_words < 3 || words[0] > PMU_GROUP_MAX)
        return -EIO;
    /* A sampler's group may have an id and a loss after each count. */
    const size_t stride = words[0] ? (n_words - 3) / words[0] : 1;
    if (!stride || n_words != 3 + stride * words[0])
        return -EIO;
    reading->n = words[0];
    reading->enabled = words[1];
    reading->running = words[2];
    for (size_t e = 0; e < reading->n; e++)
        reading->values[e] = words[3 + stride * e];
    return 0;
}

int perf_paranoid(void)
{
    return (int)proc_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", INT_MAX);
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

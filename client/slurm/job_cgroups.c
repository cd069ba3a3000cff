/* SPDX-License-Identifier: MIT */
#include "client/slurm/job_cgroups.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MOUNT "/sys/fs/cgroup"

enum {
    TEXT_MAX = PATH_MAX - sizeof MOUNT,
};

/* Slurm uses cgroup v2 only if no v1 hierarchy is mounted, and its line then comes first. */
static const char *text_find_path(const char *text)
{
    return strncmp(text, "0::/", strlen("0::/")) == 0 ? text + strlen("0::") : NULL;
}

/* Returns the length of the parent of the path's first `length` bytes. */
static size_t path_parent_length(const char *path, size_t length)
{
    const char *slash = memrchr(path, '/', length);

    return slash ? (size_t)(slash - path) : 0;
}

int job_cgroups_derive(struct job_cgroups *cgroups, const char *of_stepd, const char *of_task,
                       struct reason *reason)
{
    const char *stepd = text_find_path(of_stepd), *task = text_find_path(of_task);

    if (!stepd || !task)
        return reason_set(reason, -EOPNOTSUPP,
                          "this node uses cgroup v1, and the plug-in needs v2; the site must boot "
                          "it with systemd.unified_cgroup_hierarchy=1");

    const size_t own = strcspn(stepd, "\n"), step = path_parent_length(stepd, own);
    const size_t job = path_parent_length(stepd, step), all = strcspn(task, "\n");
    const size_t tasks = all > step ? step + 1 + strcspn(task + step + 1, "/\n") : all;

    /* Any other shape could give a cgroup that has other jobs in it. */
    if (job == 0 || tasks == all || strncmp(stepd, task, step + 1) != 0 ||
        (tasks == own && strncmp(stepd, task, own) == 0))
        return reason_set(reason, -EOPNOTSUPP,
                          "Slurm gave the job no cgroup of its own; the site must set "
                          "ProctrackType=proctrack/cgroup");
    snprintf(cgroups->job, sizeof cgroups->job, MOUNT "%.*s", (int)job, task);
    snprintf(cgroups->tasks, sizeof cgroups->tasks, MOUNT "%.*s", (int)tasks, task);
    snprintf(cgroups->task, sizeof cgroups->task, MOUNT "%.*s", (int)all, task);
    return 0;
}

static int cgroup_text_read(const char *path, char text[static TEXT_MAX], struct reason *reason)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return reason_set(reason, -EIO, "cannot read %s: %s", path, strerror(errno));
    text[fread(text, 1, TEXT_MAX - 1, file)] = '\0';
    fclose(file);
    return 0;
}

int job_cgroups_find(struct job_cgroups *cgroups, pid_t task, struct reason *reason)
{
    char path[64], of_stepd[TEXT_MAX], of_task[TEXT_MAX];
    int error = cgroup_text_read("/proc/self/cgroup", of_stepd, reason);

    snprintf(path, sizeof path, "/proc/%d/cgroup", task);
    if (!error)
        error = cgroup_text_read(path, of_task, reason);
    return error ? error : job_cgroups_derive(cgroups, of_stepd, of_task, reason);
}

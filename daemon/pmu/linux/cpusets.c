/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/cpusets.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/proc.h"

void cpusets_init(struct cpusets *cpusets, struct hierarchy *v2)
{
    *cpusets = (struct cpusets){.v2 = v2, .v1 = {.fd = -1, .is_cpuset_v1 = true}};
}

void cpusets_clear(struct cpusets *cpusets)
{
    hierarchy_clear(&cpusets->v1);
}

static int cpuset_add_all(struct cpuset *cpus)
{
    memset(cpus, 0xff, sizeof *cpus);
    return 0;
}

/* Returns -ESRCH if the cgroup has no such file. */
static int cpuset_add_file(struct cpuset *cpus, int dir, const char *name)
{
    struct cpuset_text list;
    struct cpuset read;
    int error = proc_read_text(dir, name, list.text, sizeof list.text);

    if (error)
        return error;
    list.text[strcspn(list.text, "\n")] = '\0';
    error = cpuset_parse(&read, list.text);
    if (!error)
        cpuset_unite(cpus, &read);
    return error;
}

/*
 * Adds the CPUs that a cgroup has given to partitions below it, which its effective cpuset leaves
 * out.
 */
static int cpuset_add_partitions(struct cpuset *cpus, int dir)
{
    char state[8];
    int error = cpuset_add_file(cpus, dir, "cpuset.cpus.exclusive.effective");

    if (error != -ESRCH)
        return error;
    /*
     * Before Linux 6.7 the file above is missing. Only a partition can then contain another, so a
     * partition's own cpuset.cpus covers them.
     */
    error = proc_read_text(dir, "cpuset.cpus.partition", state, sizeof state);
    if (!error && strcmp(state, "member\n") != 0)
        error = cpuset_add_file(cpus, dir, "cpuset.cpus");
    return error == -ESRCH ? 0 : error;
}

static bool file_is_roots_alone(int dir, const char *name)
{
    struct stat status;

    return fstatat(dir, name, &status, 0) == 0 && status.st_uid == 0 &&
           !(status.st_mode & S_IWOTH) && !((status.st_mode & S_IWGRP) && status.st_gid != 0);
}

/*
 * Opens the deepest cgroup on `path` whose cpuset only root can widen or move a task out of. The
 * walk ends above a cgroup that has no cpuset or whose cpuset a user can write. It also ends at a
 * delegated cgroup, because a user can move tasks anywhere below that.
 */
static int hierarchy_open_bound(const struct hierarchy *hierarchy, const char *path)
{
    AUTO(close_fd) int dir = fcntl(hierarchy->fd, F_DUPFD_CLOEXEC, 0);
    struct cgroup_path names;

    if (dir < 0)
        return -errno;
    path += strlen(hierarchy->top);
    snprintf(names.text, sizeof names.text, "%s", path + (*path == '/'));
    for (char *rest = *names.text ? names.text : NULL;
         rest && file_is_roots_alone(dir, ".") && file_is_roots_alone(dir, "cgroup.procs");) {
        AUTO(close_fd) int child = openat(dir, strsep(&rest, "/"), O_PATH | O_CLOEXEC);

        if (child < 0)
            return errno == ENOENT ? -ESRCH : -errno;
        if (!file_is_roots_alone(child, "cpuset.cpus"))
            break;
        close_fd(&dir);
        dir = take_fd(&child);
    }
    return take_fd(&dir);
}

/*
 * Adds the CPUs that the cgroup at `path` is confined to. A cpuset that the broker cannot see is
 * taken to allow every CPU.
 */
static int cpusets_add_path(struct cpusets *cpusets, bool is_v1, const char *path,
                            struct cpuset *cpus)
{
    struct hierarchy *hierarchy = is_v1 ? &cpusets->v1 : cpusets->v2;
    bool *is_absent = is_v1 ? &cpusets->v1_is_absent : &cpusets->v2_is_absent;
    struct errmsg unused;
    int error = *is_absent ? -EOPNOTSUPP : hierarchy_find(hierarchy, &unused);

    *is_absent = error == -EOPNOTSUPP;
    if (error && !*is_absent)
        return error;
    if (*is_absent || !cgroup_path_contains(hierarchy->top, path) ||
        cgroup_path_contains("/..", path))
        return cpuset_add_all(cpus);

    AUTO(close_fd) int dir = hierarchy_open_bound(hierarchy, path);
    if (dir < 0)
        return dir == -EACCES ? cpuset_add_all(cpus) : dir;
    error = cpuset_add_file(cpus, dir, is_v1 ? "cpuset.effective_cpus" : "cpuset.cpus.effective");
    if (error == -ESRCH || error == -EACCES)
        return cpuset_add_all(cpus);
    return error || is_v1 ? error : cpuset_add_partitions(cpus, dir);
}

int cpusets_add_cgroup(struct cpusets *cpusets, const char *path, struct cpuset *cpus)
{
    /* The root has no file that names the CPUs of the partitions below it, so assume all CPUs. */
    return strcmp(path, "/") == 0 ? cpuset_add_all(cpus)
                                  : cpusets_add_path(cpusets, false, path, cpus);
}

/* Gets a task's v2 cgroup. With `is_v1`, its cgroup in a v1 cpuset hierarchy comes first. */
static int proc_read_cgroup(int dir, struct cgroup_path *path, bool *is_v1)
{
    AUTO(close_file) FILE *file = NULL;
    AUTO(free_memory) char *line = NULL;
    size_t size = 0;
    int error = dir < 0 ? dir : proc_fopen(dir, "cgroup", &file);

    if (error)
        return error;
    error = -ESRCH;
    while (!(is_v1 && *is_v1) && getline(&line, &size, file) > 0) {
        const char *controllers = strchr(line, ':');
        const char *name = controllers ? strchr(++controllers, ':') : NULL;

        if (name && is_v1)
            *is_v1 = controllers_have_cpuset(controllers, ':');
        if (!name || (name != controllers && !(is_v1 && *is_v1)))
            continue;
        snprintf(path->text, sizeof path->text, "%.*s", (int)strcspn(name + 1, "\n"), name + 1);
        error = 0;
    }
    return error;
}

int task_find_cgroup(pid_t task, struct cgroup_path *path)
{
    AUTO(close_fd) int dir = proc_open(task);

    return proc_read_cgroup(dir, path, NULL);
}

static int task_find_cpuset(pid_t task, struct cgroup_path *path, bool *is_v1)
{
    AUTO(close_fd) int dir = proc_open(task);
    struct proc_stat stat;
    int error = proc_read_cgroup(dir, path, is_v1);

    /* A v1 hierarchy shows every exiting task in its root, so such a task is treated as gone. */
    if (error || !*is_v1 || strcmp(path->text, "/") != 0)
        return error;
    error = proc_read_stat(dir, &stat);
    return error || !stat.exiting ? error : -ESRCH;
}

int cpusets_add_tasks(struct cpusets *cpusets, const pid_t *tasks, size_t n, struct cpuset *cpus)
{
    struct cgroup_path path, last;

    last.text[0] = '\0';
    for (size_t t = 0; t < n; t++) {
        bool is_v1 = false;
        int error = task_find_cpuset(tasks[t], &path, &is_v1);

        if (!error && strcmp(path.text, last.text) == 0)
            continue;
        if (!error)
            error = cpusets_add_path(cpusets, is_v1, path.text, cpus);
        if (!error)
            last = path;
        else if (error != -ESRCH)
            return error;
    }
    return *last.text ? 0 : -ESRCH;
}

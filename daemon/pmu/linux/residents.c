/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/residents.h"

#include <fcntl.h>

#include "daemon/base/cleanup.h"
#include "daemon/pmu/linux/hierarchy.h"

enum {
    VISITS_MAX = 1024,
};

static size_t cgroup_read_threads(int directory, pid_t *tasks, size_t most)
{
    AUTO(close_fd) int fd = openat(directory, "cgroup.threads", O_RDONLY | O_CLOEXEC);
    AUTO(close_file) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    char line[32];
    size_t n = 0;

    if (file)
        take_fd(&fd);
    while (file && n < most && fgets(line, sizeof line, file)) {
        tasks[n] = (pid_t)strtol(line, NULL, 10);
        n += tasks[n] > 0;
    }
    return n;
}

size_t cgroup_list_threads(int directory, pid_t *tasks, size_t most)
{
    DIR *path[CGROUP_DEPTH_MAX];
    size_t depth = 0, n = 0;
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    for (int visits = 0; visits < VISITS_MAX && n < most; visits++) {
        const struct dirent *child = NULL;

        if (fd >= 0)
            n += cgroup_read_threads(fd, tasks + n, most - n);
        if (fd >= 0 && depth < COUNT_OF(path) && (path[depth] = fdopendir(fd))) {
            take_fd(&fd);
            depth++;
        }
        close_fd(&fd);
        while (depth && !(child = hierarchy_next_child(path[depth - 1])))
            closedir(path[--depth]);
        if (!child)
            break;
        fd = openat(dirfd(path[depth - 1]), child->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    close_fd(&fd);
    while (depth)
        closedir(path[--depth]);
    return n;
}

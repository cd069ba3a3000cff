/* SPDX-License-Identifier: MIT */
#include "client/cli/common/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <mntent.h>
#include <string.h>
#include <unistd.h>

char *file_read_owned(char *buffer, size_t size, char *path)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, buffer, size - 1);

    if (fd >= 0)
        close(fd);
    free(path);
    buffer[length > 0 ? length : 0] = '\0';
    return buffer;
}

long proc_status_number(pid_t pid, const char *key)
{
    char text[4096];
    const char *line = strstr(file_read(text, sizeof text, "/proc/%d/status", pid), key);

    return line ? strtol(line + strlen(key), NULL, 10) : -1;
}

char *proc_read_name(pid_t tid, char *name, size_t size)
{
    const size_t length = strlen(file_read(name, size, "/proc/%d/task/%d/comm", tid, tid));

    if (length > 0 && name[length - 1] == '\n')
        name[length - 1] = '\0';
    return name;
}

static void directory_add_ids(const char *path, pid_t **ids, size_t *n)
{
    DIR *directory = opendir(path);

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);

        if (id > 0)
            ARRAY_APPEND(*ids, *n, id);
    }
    closedir(directory);
}

void proc_add_processes(pid_t **ids, size_t *n)
{
    directory_add_ids("/proc", ids, n);
}

void proc_add_threads(pid_t pid, pid_t **ids, size_t *n)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/task", pid);
    directory_add_ids(path, ids, n);
}

char *cgroup2_find_mount(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    char *found = NULL;

    if (!mounts)
        return NULL;
    for (const struct mntent *mount; !found && (mount = getmntent(mounts));)
        if (strcmp(mount->mnt_type, "cgroup2") == 0)
            found = exit_if_null(strdup(mount->mnt_dir));
    endmntent(mounts);
    return found;
}

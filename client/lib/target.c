/* SPDX-License-Identifier: MIT */
#include "client/lib/target.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "client/lib/error.h"

/* A cgroup2 entry of /proc/self/mountinfo. The other strings point into `line`. */
struct mount {
    char *line;
    const char *root; /* the mounted cgroup; "/" if the whole hierarchy is mounted */
    const char *point;
};

static bool path_is_on(const char *path, uint32_t magic)
{
    struct statfs fs;

    return statfs(path, &fs) == 0 && (uint32_t)fs.f_type == magic;
}

/* Cuts off the next field, in which the kernel writes white space and backslashes as \ooo. */
static const char *field_take(char **rest)
{
    char *field = strsep(rest, " ");
    char *to = field;

    if (!field)
        return "";
    for (const char *from = field; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return field;
}

/* Returns false unless the line describes a cgroup2 mount that no other mount covers. */
static bool mount_parse(struct mount *mount)
{
    char *rest = mount->line;

    if (!strstr(rest, " - cgroup2 "))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        field_take(&rest);
    mount->root = field_take(&rest);
    mount->point = field_take(&rest);
    return path_is_on(mount->point, CGROUP2_SUPER_MAGIC);
}

/* Finds the mount that shows the most of the hierarchy. The caller frees its `line`. */
static int mount_find(struct mount *best)
{
    FILE *table = fopen("/proc/self/mountinfo", "re");
    struct mount next = {0};
    size_t size = 0;

    if (!table)
        return error_set(-ENOENT,
                         "cannot look for the cgroup2 mount in /proc/self/mountinfo: %m; give the "
                         "cgroup's directory in full");
    while (getline(&next.line, &size, table) > 0) {
        if (mount_parse(&next) && (!best->line || strlen(next.root) < strlen(best->root))) {
            free(best->line);
            *best = next;
            next.line = NULL;
            size = 0;
        }
    }
    free(next.line);
    (void)fclose(table);
    if (!best->line)
        return error_set(-ENOENT, "no cgroup2 file system is mounted here, and cgroup v1 cannot be "
                                  "counted; mount one, as with 'mount -t cgroup2 none DIRECTORY'");
    return 0;
}

/* Strips the mount's root from `name`, since /proc/PID/cgroup shows paths from the very top. */
static const char *mount_relative_path(const struct mount *mount, const char *name)
{
    const char *root = mount->root + strspn(mount->root, "/");
    size_t length = strlen(root);

    name += strspn(name, "/");
    if (strncmp(name, root, length) == 0 && (name[length] == '/' || !name[length]))
        name += length;
    return name + strspn(name, "/");
}

static int directory_open(const char *path, const char *name)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int code = errno;

    if (fd < 0 && (code == ENOENT || code == ENOTDIR))
        return error_set(-ENOENT, "there is no cgroup '%s': %s is not a directory", name, path);
    if (fd < 0)
        return error_set(-code, "cannot open the cgroup %s: %m", path);
    if (path_is_on(path, CGROUP2_SUPER_MAGIC))
        return fd;
    close(fd);
    return error_set(-EINVAL, "'%s' leads out of the cgroup2 mount; name a cgroup in it", name);
}

/* Tells whether an absolute path leads into a cgroup2 mount, even if its end does not exist. */
static bool path_enters_mount(const char *name)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof path, "%s", name);
    for (char *end = strchr(path, '\0'); end && end > path; end = strrchr(path, '/')) {
        *end = '\0';
        if (access(path, F_OK) == 0)
            return path_is_on(path, CGROUP2_SUPER_MAGIC);
    }
    return false;
}

/* Returns the descriptor of the directory that `name` stands for, or a negative errno. */
static int cgroup_open(const char *name)
{
    struct mount mount = {0};
    char *path;

    if (*name == '/' && path_enters_mount(name))
        return directory_open(name, name);
    if (*name == '/' && path_is_on(name, CGROUP_SUPER_MAGIC))
        return error_set(-EINVAL, "%s is a v1 cgroup; name one in the cgroup2 hierarchy", name);

    int result = mount_find(&mount);
    if (result < 0)
        return result;
    if (asprintf(&path, "%s/%s", mount.point, mount_relative_path(&mount, name)) < 0) {
        result = error_set(-ENOMEM, "out of memory for a cgroup's path");
    } else {
        result = directory_open(path, name);
        free(path);
    }
    free(mount.line);
    return result;
}

int process_open(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

/* Signal 0 only tests for the thread. EPERM means that it exists but is another user's. */
static bool process_has_thread(pid_t pid, pid_t tid)
{
    return syscall(SYS_tgkill, pid, tid, 0) == 0 || (errno == EPERM && pid != getpid());
}

/* Returns the thread's process id, or 0 if /proc does not show it. */
static pid_t thread_find_process(pid_t tid)
{
    static const char key[] = "\nTgid:";
    char path[32];
    char status[512];

    if (process_has_thread(getpid(), tid))
        return getpid();
    (void)snprintf(path, sizeof path, "/proc/%d/status", tid);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, status, sizeof status - 1);
    close(fd);
    status[length > 0 ? length : 0] = '\0';

    const char *line = strstr(status, key);
    pid_t pid = line ? (pid_t)strtol(line + sizeof key - 1, NULL, 10) : 0;
    /* Check the answer, since the mounted /proc may belong to another pid namespace. */
    return pid > 0 && process_has_thread(pid, tid) ? pid : 0;
}

int target_open(const struct pmuc_request *request, int *fd)
{
    bool thread = request->scope == PMUC_THREAD;

    *fd = -1;
    if (request->scope == PMUC_CGROUP) {
        int result = cgroup_open(request->cgroup ? request->cgroup : "/");

        if (result < 0)
            return result;
        *fd = result;
    }
    if (request->pid == 0)
        return 0;

    pid_t process = thread ? thread_find_process(request->pid) : request->pid;
    if (process > 0)
        *fd = process_open(process);
    if (*fd < 0 && kill(request->pid, 0) < 0 && errno == ESRCH)
        return error_set(-ESRCH, "there is no %s %d; it may have exited",
                         thread ? "thread" : "process", request->pid);
    return 0;
}

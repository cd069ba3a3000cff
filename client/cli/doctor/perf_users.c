/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/perf_users.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/doctor/host.h"

enum {
    ANCESTORS_MAX = 4096, /* pids reused during the walk could make a ring */
};

static char *process_read(pid_t pid, const char *file, char *buffer, size_t size)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    return host_read(path, buffer, size);
}

/*
 * `key` starts with a newline, which the kernel escapes in a command's name. -1 if it is missing.
 */
static long process_status(pid_t pid, const char *key)
{
    char text[4096];
    const char *line = strstr(process_read(pid, "status", text, sizeof text), key);

    return line ? strtol(line + strlen(key), NULL, 10) : -1;
}

/* How many, or a negative errno. */
static int process_count_events(pid_t pid)
{
    static const char wanted[] = "anon_inode:[perf_event]";
    char path[64], link[sizeof wanted];
    int count = 0;

    snprintf(path, sizeof path, "/proc/%d/fd", pid);

    DIR *fds = opendir(path);
    if (!fds)
        return -errno;
    for (const struct dirent *entry; count >= 0 && (entry = readdir(fds));) {
        const ssize_t length = readlinkat(dirfd(fds), entry->d_name, link, sizeof link);

        if (length < 0 && errno == EACCES)
            count = -EACCES;
        else if (length == sizeof wanted - 1 && memcmp(link, wanted, sizeof wanted - 1) == 0)
            count++;
    }
    closedir(fds);
    return count;
}

/* Kernel threads and zombies have no memory, and no descriptors to hide. */
static bool process_could_hold_events(pid_t pid)
{
    return process_status(pid, "\nVmSize:") >= 0;
}

static bool process_is_in_cgroup(pid_t pid, const char *cgroup)
{
    char text[2 * PATH_MAX] = "\n";

    process_read(pid, "cgroup", text + 1, sizeof text - 1);

    const char *path = strstr(text, "\n0::/");
    if (!path)
        return false;
    path += strlen("\n0::/");
    cgroup += *cgroup == '/';

    const size_t length = strlen(cgroup);
    return !length ||
           (strncmp(path, cgroup, length) == 0 && (path[length] == '/' || path[length] == '\n'));
}

static bool lease_covers(const struct pmuc_lease_info *lease, pid_t pid)
{
    if ((lease->mode != PMUC_HOLD && !(lease->flags & PMUC_DIRECT)) ||
        strcmp(lease->state, "queued") == 0)
        return false;
    if (lease->scope == PMUC_CGROUP && process_is_in_cgroup(pid, lease->cgroup))
        return true;
    for (int i = 0; pid > 0 && i < ANCESTORS_MAX; i++) {
        if (pid == lease->pid || pid == lease->target)
            return true;
        pid = (pid_t)process_status(pid, "\nPPid:");
    }
    return false;
}

static uint64_t hold_find(const struct broker_probe *broker, pid_t pid)
{
    struct pmuc_lease_info lease;

    /* A broker outside this pid namespace numbers processes differently. */
    if (broker->error < 0 || !broker->pid)
        return 0;
    for (size_t i = 0; pmuc_snapshot_lease(broker->status, i, &lease) > 0; i++)
        if (lease_covers(&lease, pid))
            return lease.id;
    return 0;
}

/* Any other pmubrokerd is an outsider; the name counts only if init made the socket. */
static bool perf_user_is_broker(const struct perf_user *user, const struct broker_probe *broker)
{
    if (broker->pid != 1)
        return user->pid == broker->pid;
    return strcmp(user->command, "pmubrokerd") == 0 && process_status(user->pid, "\nPPid:") <= 1;
}

static void perf_users_add(struct perf_users *perf_users, const struct broker_probe *broker,
                           pid_t pid, unsigned events)
{
    const long uid = process_status(pid, "\nUid:");
    struct perf_user user = {.pid = pid, .uid = (uid_t)uid, .events = events};
    const size_t length = strlen(process_read(pid, "comm", user.command, sizeof user.command));

    if (uid < 0 || !length)
        return;
    user.command[length - 1] = '\0';
    if (perf_user_is_broker(&user, broker))
        return;
    user.hold = hold_find(broker, pid);
    perf_users->items =
        exit_if_null(reallocarray(perf_users->items, perf_users->count + 1, sizeof user));
    perf_users->items[perf_users->count++] = user;
}

void perf_users_find(struct perf_users *perf_users, const struct broker_probe *broker)
{
    DIR *proc = access("/proc/self", F_OK) == 0 ? opendir("/proc") : NULL;

    *perf_users = (struct perf_users){.error = proc ? 0 : -errno};
    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        const int events = pid > 0 ? process_count_events(pid) : 0;

        if (events > 0)
            perf_users_add(perf_users, broker, pid, (unsigned)events);
        else if (events == -EPERM || (events == -EACCES && process_could_hold_events(pid)))
            perf_users->n_unseen++;
    }
    closedir(proc);
}

void perf_users_clear(struct perf_users *perf_users)
{
    free(perf_users->items);
    *perf_users = (struct perf_users){0};
}

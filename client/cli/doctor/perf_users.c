/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/perf_users.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/procfs.h"

enum {
    ANCESTORS_MAX = 4096, /* pid reuse during the walk up the parents could make a loop */
};

/* Returns how many perf event descriptors the process has open, or a negative errno. */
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

/* Kernel threads and zombies have no VmSize, and they have no descriptors either. */
static bool process_could_hold_events(pid_t pid)
{
    return proc_status_number(pid, "\nVmSize:") >= 0;
}

static bool process_is_in_cgroup(pid_t pid, const char *cgroup)
{
    char text[2 * PATH_MAX] = "\n";

    file_read(text + 1, sizeof text - 1, "/proc/%d/cgroup", pid);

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
        pid = (pid_t)proc_status_number(pid, "\nPPid:");
    }
    return false;
}

static uint64_t hold_find(const struct broker_probe *broker, pid_t pid)
{
    struct pmuc_lease_info lease;

    /* Skip a broker outside this pid namespace, because it numbers processes differently. */
    if (broker->error < 0 || !broker->pid)
        return 0;
    for (size_t i = 0; pmuc_snapshot_lease(broker->status, i, &lease) > 0; i++)
        if (lease_covers(&lease, pid))
            return lease.id;
    return 0;
}

static bool processes_share_descriptors(pid_t pid, pid_t other)
{
    return pid == other || syscall(SYS_kcmp, pid, other, KCMP_FILES, 0UL, 0UL) == 0;
}

/*
 * The broker's processes share one descriptor table. Under socket activation the listener is pid 1,
 * so a broker that has not given its pid is matched by name.
 */
static bool perf_user_is_broker(const struct perf_user *user, const struct broker_probe *broker)
{
    if (broker->pid == 1 && !broker->serving_pid)
        return strcmp(user->command, "pmubrokerd") == 0;
    return processes_share_descriptors(user->pid, broker->serving_pid) ||
           processes_share_descriptors(user->pid, broker->pid);
}

static void perf_users_add(struct perf_users *perf_users, const struct broker_probe *broker,
                           pid_t pid, unsigned events)
{
    const long uid = proc_status_number(pid, "\nUid:");
    struct perf_user user = {.pid = pid, .uid = (uid_t)uid, .events = events};
    const size_t length =
        strlen(file_read(user.command, sizeof user.command, "/proc/%d/comm", pid));

    if (uid < 0 || !length)
        return;
    user.command[length - 1] = '\0';
    if (perf_user_is_broker(&user, broker))
        return;
    user.hold = hold_find(broker, pid);
    ARRAY_APPEND(perf_users->items, perf_users->count, user);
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

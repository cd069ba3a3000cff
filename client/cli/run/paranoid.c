/* SPDX-License-Identifier: MIT */
#include "client/cli/run/paranoid.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/common/procfs.h"

#define LEVEL_PATH "/proc/sys/kernel/perf_event_paranoid"

/* A tmpfs covers this directory for a moment, so that the mask needs no writable file system. */
#define SCRATCH "/proc/sys/vm"

int paranoid_level(void)
{
    char text[16];

    return (int)strtol(file_read(text, sizeof text, LEVEL_PATH), NULL, 10);
}

bool paranoid_allows(bool cpu_wide, bool kernel_mode)
{
    static bool is_allowed[2][2];
    const struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof attr,
                                         .config = PERF_COUNT_SW_DUMMY,
                                         .disabled = true,
                                         .exclude_kernel = !kernel_mode};

    if (is_allowed[cpu_wide][kernel_mode])
        return true;
    const long fd = syscall(SYS_perf_event_open, &attr, cpu_wide ? -1 : 0,
                            cpu_wide ? sched_getcpu() : -1, -1, PERF_FLAG_FD_CLOEXEC);
    is_allowed[cpu_wide][kernel_mode] = fd >= 0 || (errno != EACCES && errno != EPERM);
    if (fd >= 0)
        close((int)fd);
    return is_allowed[cpu_wide][kernel_mode];
}

/* A user namespace would take CAP_PERFMON from a user who has it. */
bool paranoid_needs_mask(void)
{
    return paranoid_level() > 2 && (geteuid() == 0 || !paranoid_allows(false, true));
}

static bool file_write(const char *path, const char *text)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);

    return fd >= 0 && dprintf(fd, "%s", text) > 0 && close(fd) == 0;
}

static bool enter_user_namespace(void)
{
    char uid_map[32], gid_map[32];

    snprintf(uid_map, sizeof uid_map, "%u %u 1", geteuid(), geteuid());
    snprintf(gid_map, sizeof gid_map, "%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWUSER) == 0 && file_write("/proc/self/setgroups", "deny") &&
           file_write("/proc/self/uid_map", uid_map) && file_write("/proc/self/gid_map", gid_map);
}

/* Only /proc stops sharing its mounts, so that the command's other mounts propagate as before. */
int paranoid_mask(void)
{
    const bool is_masked =
        (geteuid() == 0 || enter_user_namespace()) && unshare(CLONE_NEWNS) == 0 &&
        mount(NULL, "/proc", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
        mount("pmuctl", SCRATCH, "tmpfs", 0, NULL) == 0 && file_write(SCRATCH "/level", "2\n") &&
        chmod(SCRATCH "/level", 0444) == 0 &&
        mount(SCRATCH "/level", LEVEL_PATH, NULL, MS_BIND, NULL) == 0 &&
        mount(NULL, LEVEL_PATH, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0 &&
        umount(SCRATCH) == 0;

    return is_masked ? 0 : -errno;
}

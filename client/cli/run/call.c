/* SPDX-License-Identifier: MIT */
#include "client/cli/run/call.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "client/cli/common/procfs.h"
#include "proto/deadline.h"

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)
#define NOTIF_SYNC_WAKE_UP 1UL

/* A long list of groups comes before the fields that are wanted from /proc/TID/status. */
enum {
    STATUS_MAX = 16384,
};

void listener_prepare(int listener)
{
    ioctl(listener, NOTIF_SET_FLAGS, NOTIF_SYNC_WAKE_UP);
}

bool call_receive(struct call *call, int listener)
{
    struct seccomp_notif notification = {0};

    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notification) < 0)
        return false;
    *call = (struct call){.listener = listener,
                          .id = notification.id,
                          .tid = (pid_t)notification.pid,
                          .number = notification.data.nr,
                          .received_at = monotonic_ns()};
    memcpy(call->args, notification.data.args, sizeof call->args);
    return true;
}

void call_answer(const struct call *call, long result)
{
    struct seccomp_notif_resp response = {.id = call->id};

    if (result == CALL_CONTINUES)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (result < 0)
        response.error = (int32_t)result;
    else
        response.val = result;
    ioctl(call->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

bool call_is_waiting(const struct call *call)
{
    return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

static uint64_t status_number(const char *status, const char *key, int base)
{
    const char *line = strstr(status, key);

    return line ? strtoull(line + strlen(key), NULL, base) : 0;
}

bool call_has_signal(const struct call *call)
{
    char status[STATUS_MAX];

    file_read(status, sizeof status, "/proc/%d/status", call->tid);
    return (status_number(status, "\nSigPnd:", 16) | status_number(status, "\nShdPnd:", 16)) &
           ~status_number(status, "\nSigBlk:", 16);
}

static struct iovec vector_at(uint64_t address, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be another process's. */
    return (struct iovec){(void *)(uintptr_t)address, size};
}

static int transfer_result(ssize_t moved, size_t size)
{
    return moved == (ssize_t)size ? 0 : moved < 0 && errno == EPERM ? -EPERM : -EFAULT;
}

int call_read_memory(const struct call *call, uint64_t address, void *buffer, size_t size)
{
    const struct iovec ours = {buffer, size}, theirs = vector_at(address, size);

    return transfer_result(process_vm_readv(call->tid, &ours, 1, &theirs, 1, 0), size);
}

int call_write_memory(const struct call *call, uint64_t address, const void *buffer, size_t size)
{
    const struct iovec ours = vector_at((uintptr_t)buffer, size), theirs = vector_at(address, size);

    if (!call_is_waiting(call))
        return -EINTR;
    return transfer_result(process_vm_writev(call->tid, &ours, 1, &theirs, 1, 0), size);
}

static int call_stat_fd(const struct call *call, int fd, struct stat *file)
{
    char path[48];

    snprintf(path, sizeof path, "/proc/%d/fd/%d", call->tid, fd);
    return stat(path, file);
}

ino_t call_find_inode(const struct call *call, int fd, mode_t type)
{
    struct stat file;

    return call_stat_fd(call, fd, &file) == 0 && (!type || (file.st_mode & S_IFMT) == type)
               ? file.st_ino
               : 0;
}

ino_t call_find_cgroup(const struct call *call, int fd)
{
    char path[48];
    struct statfs system;

    snprintf(path, sizeof path, "/proc/%d/fd/%d", call->tid, fd);
    return statfs(path, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC
               ? call_find_inode(call, fd, S_IFDIR)
               : 0;
}

/* The search goes on from the last number given out, so that it seldom needs a second try. */
static int call_find_free_fd(const struct call *call, struct fd_range range)
{
    static int last;
    struct stat file;

    for (int tries = range.first; tries < range.end; tries++) {
        last = last >= range.first && last + 1 < range.end ? last + 1 : range.first;
        if (call_stat_fd(call, last, &file) < 0 && errno == ENOENT)
            return last;
    }
    return -EMFILE;
}

/* The kernel adds a descriptor only below the soft limit, but leaves it valid above that limit. */
static int call_set_fd(const struct call *call, int fd, int number, bool close_on_exec)
{
    const struct seccomp_notif_addfd addition = {.id = call->id,
                                                 .flags = SECCOMP_ADDFD_FLAG_SETFD,
                                                 .srcfd = (uint32_t)fd,
                                                 .newfd = (uint32_t)number,
                                                 .newfd_flags = close_on_exec ? O_CLOEXEC : 0};
    struct rlimit limit;

    if (number < 0 || prlimit(call->tid, RLIMIT_NOFILE, NULL, &limit) < 0)
        return -EMFILE;

    const bool raises = limit.rlim_cur <= (rlim_t)number;
    if (raises)
        prlimit(call->tid, RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}, NULL);
    const int result = ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
    if (raises)
        prlimit(call->tid, RLIMIT_NOFILE, &limit, NULL);
    return result < 0 ? -EMFILE : result;
}

int call_add_fd(const struct call *call, int fd, struct fd_range range, bool close_on_exec)
{
    return call_set_fd(call, fd, call_find_free_fd(call, range), close_on_exec);
}

/* The caller would release the file only on its return to user mode, so our copy goes last. */
void call_drop_fd(const struct call *call, int number)
{
    const int pidfd = (int)syscall(SYS_pidfd_open, call_find_process(call), 0);
    const int copy = (int)syscall(SYS_pidfd_getfd, pidfd, number, 0);
    const int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (copy >= 0)
        call_set_fd(call, null, number, true);
    close(null);
    close(copy);
    close(pidfd);
}

static ino_t task_namespace(pid_t tid, const char *kind)
{
    char path[48];
    struct stat file;

    snprintf(path, sizeof path, "/proc/%d/ns/%s", tid, kind);
    return stat(path, &file) == 0 ? file.st_ino : 0;
}

static bool task_shares_namespace(pid_t tid, const char *kind, ino_t *ours)
{
    if (!*ours)
        *ours = task_namespace(getpid(), kind);
    return task_namespace(tid, kind) == *ours;
}

/* The broker gives root's rights only to a root in its own namespaces. */
static bool call_is_contained_root(const struct call *call)
{
    static ino_t user_namespace, pid_namespace;

    return geteuid() == 0 && !(task_shares_namespace(call->tid, "user", &user_namespace) &&
                               task_shares_namespace(call->tid, "pid", &pid_namespace));
}

pid_t call_find_process(const struct call *call)
{
    char status[512];
    const char *uids =
        strstr(file_read(status, sizeof status, "/proc/%d/status", call->tid), "\nUid:\t");
    const char *effective = uids ? strchr(uids + strlen("\nUid:\t"), '\t') : NULL;

    return effective && strtoul(effective, NULL, 10) == geteuid() && !call_is_contained_root(call)
               ? (pid_t)status_number(status, "\nTgid:", 10)
               : 0;
}

/* Returns the task's number in its own pid namespace, which is the last on its line. */
static pid_t task_inner_number(pid_t tid)
{
    char status[STATUS_MAX];
    char *line = strstr(file_read(status, sizeof status, "/proc/%d/status", tid), "\nNSpid:\t");

    if (!line)
        return 0;
    *strchrnul(line + 1, '\n') = '\0';
    return (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
}

pid_t call_find_task(const struct call *call, pid_t named)
{
    const ino_t namespace = named ? task_namespace(call->tid, "pid") : 0;
    pid_t found = 0;
    glob_t tasks;

    if (!named || namespace == task_namespace(getpid(), "pid"))
        return named ? named : call->tid;
    if (glob("/proc/[0-9]*/task/*", GLOB_NOSORT, NULL, &tasks) != 0)
        return 0;
    for (size_t t = 0; !found && t < tasks.gl_pathc; t++) {
        const pid_t tid = (pid_t)strtol(strrchr(tasks.gl_pathv[t], '/') + 1, NULL, 10);

        if (task_namespace(tid, "pid") == namespace && task_inner_number(tid) == named)
            found = tid;
    }
    globfree(&tasks);
    return found;
}

/* As the kernel does, this writes the size that it knows into an attr that is too large. */
int call_read_attr(const struct call *call, uint64_t address, struct attr *attr, const char **why)
{
    const uint64_t size_address = address + offsetof(struct attr, size);
    uint8_t bytes[ATTR_SIZE_MAX];
    uint32_t size;
    int error = call_read_memory(call, size_address, &size, sizeof size);

    if (error)
        return error;
    size = size ? size : ATTR_SIZE_MIN;
    if (size >= ATTR_SIZE_MIN && size <= ATTR_SIZE_MAX)
        error = call_read_memory(call, address, bytes, size);
    if (!error)
        error = attr_import(attr, bytes, size, why);
    if (error == -E2BIG)
        call_write_memory(call, size_address, &(uint32_t){sizeof *attr}, sizeof size);
    return error;
}

/* SPDX-License-Identifier: MIT */
#include "client/lib/target.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/lib/cgroup.h"
#include "client/lib/error.h"

static int process_open(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

int target_open_self(void)
{
    return process_open(getpid());
}

/* Signal 0 is never delivered; EPERM means that the thread is there but is another user's. */
static bool process_has_thread(pid_t pid, pid_t tid)
{
    return syscall(SYS_tgkill, pid, tid, 0) == 0 || (errno == EPERM && pid != getpid());
}

/* The thread's process, or 0 if /proc does not tell. */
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
    /* The /proc that is mounted may be another pid namespace's. */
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

/* SPDX-License-Identifier: MIT */
#include "client/slurm/pmuctl.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLUGIN_GROUP "pmubroker"

enum {
    OUTPUT_MAX = 256 << 10,
};

/* The plug-in's group, and then the user's. */
struct groups {
    gid_t *ids;
    size_t n;
};

static bool groups_make(struct groups *groups, const struct job_user *user, struct reason *reason)
{
    char buffer[4096];
    struct group entry, *found = NULL;

    getgrnam_r(PLUGIN_GROUP, &entry, buffer, sizeof buffer, &found);
    groups->n = (size_t)user->n_groups + 1;
    groups->ids = found ? calloc(groups->n, sizeof *groups->ids) : NULL;
    if (!groups->ids) {
        reason_set(reason, 0, "%s",
                   found ? "out of memory"
                         : "this node has no group '" PLUGIN_GROUP "'; the site must install "
                           "pmubroker here, and run systemd-sysusers");
        return false;
    }
    groups->ids[0] = found->gr_gid;
    for (size_t g = 1; g < groups->n; g++)
        groups->ids[g] = user->groups[g - 1];
    return true;
}

static bool job_user_become(const struct job_user *user, const struct groups *groups)
{
    const int dir = open(user->cgroup, O_PATH | O_CLOEXEC);
    const int procs = dir < 0 ? -1 : openat(dir, "cgroup.procs", O_WRONLY | O_CLOEXEC);

    return procs >= 0 && write(procs, "0", 1) == 1 && setgroups(groups->n, groups->ids) == 0 &&
           setresgid(groups->ids[0], user->gid, user->gid) == 0 &&
           setresuid(user->uid, user->uid, user->uid) == 0;
}

/* slurmstepd leaves some descriptors open across exec. */
static bool descriptors_replace(int output)
{
    const int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

    return dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0 &&
           dup2(null, STDIN_FILENO) >= 0 && syscall(SYS_close_range, 3, ~0U, 0) == 0;
}

/* slurmstepd has threads, so this calls only what is safe after fork(). Exits with its errno. */
static _Noreturn void pmuctl_exec(const struct pmuctl_call *call, const struct groups *groups,
                                  int output)
{
    char *const environment[] = {NULL};
    sigset_t none;

    sigemptyset(&none);
    if (descriptors_replace(output) && chdir("/") == 0 &&
        (!call->user || job_user_become(call->user, groups)) &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(call->site->pmuctl, (char *const *)call->argv, environment);
    _exit(errno);
}

/* Returns the wait status, or a negative errno once the child has been killed. */
static int pmuctl_await(pid_t pid, int timeout_ms)
{
    struct pollfd exited = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
    const long ready = exited.fd < 0 ? -1 : TEMP_FAILURE_RETRY(poll(&exited, 1, timeout_ms));
    int error = ready > 0 ? 0 : ready == 0 ? -ETIMEDOUT : -errno;
    int status = 0;

    if (exited.fd >= 0)
        close(exited.fd);
    if (error)
        kill(pid, SIGKILL);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        error = -errno;
    return error ? error : status;
}

static int pmuctl_explain(const struct pmuctl_call *call, int status, char *text,
                          struct reason *reason)
{
    static const char prefix[] = "pmuctl: ";

    if (status == -ETIMEDOUT)
        return reason_set(reason, status, "the broker gave no answer in %d s; check pmubrokerd",
                          call->timeout_ms / 1000);
    if (status > 0 && WIFSIGNALED(status))
        return reason_set(reason, -EINTR, "pmuctl was killed by signal %d", WTERMSIG(status));
    if (status < 0 || !*text)
        return reason_set(reason, -EIO, "cannot run %s: %s", call->site->pmuctl,
                          strerror(status < 0 ? -status : WEXITSTATUS(status)));
    text[strlen(text) - 1] = '\0'; /* the last newline */
    return reason_set(reason, -EINVAL, "%s",
                      strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text);
}

int pmuctl_run(const struct pmuctl_call *call, char **output, struct reason *reason)
{
    char *text = calloc(1, OUTPUT_MAX + 1);
    struct groups groups = {0};

    if (!text)
        return reason_set(reason, -ENOMEM, "out of memory");
    if (call->user && !groups_make(&groups, call->user, reason)) {
        free(text);
        return -EPERM;
    }

    const int fd = memfd_create("pmuctl", MFD_CLOEXEC);
    const pid_t pid = fd < 0 ? -1 : fork();
    if (pid == 0)
        pmuctl_exec(call, &groups, fd);

    int status = pid < 0 ? -errno : pmuctl_await(pid, call->timeout_ms);
    if (status >= 0 && pread(fd, text, OUTPUT_MAX, 0) < 0)
        status = -errno;
    if (fd >= 0)
        close(fd);
    free(groups.ids);

    const int error = status ? pmuctl_explain(call, status, text, reason) : 0;
    if (!error && output)
        *output = text;
    else
        free(text);
    return error;
}

/* SPDX-License-Identifier: MIT */
#include "client/cli/common/child.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

_Noreturn void child_exec(const struct child *child, char **argv)
{
    const int fd = child->fd;
    char go;

    if (TEMP_FAILURE_RETRY(read(fd, &go, 1)) != 1)
        _exit(EXIT_ERROR);
    execvp(argv[0], argv);

    int code = errno;
    if (write(fd, &code, sizeof code) < 0)
        _exit(EXIT_ERROR);
    _exit(code == ENOENT || code == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

int child_split(struct child *child, char **argv)
{
    /* If pmuctl inherited an ignored SIGCHLD, the kernel would discard the child's exit status. */
    const sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_with(-EIO, "cannot start '%s': %s", argv[0], strerror(errno));

    const pid_t pid = fork();
    if (pid == 0) {
        signal(SIGCHLD, inherited);
        close(ends[0]);
        child->fd = ends[1];
        return 0;
    }
    if (pid > 0) {
        *child = (struct child){.name = argv[0], .pid = pid, .held = true, .fd = ends[0]};
    } else {
        print_error("cannot start '%s': %s", argv[0], strerror(errno));
        close(ends[0]);
    }
    close(ends[1]);
    return pid > 0 ? 1 : -EIO;
}

int child_fork(struct child *child, char **argv)
{
    const int result = child_split(child, argv);

    if (result == 0)
        child_exec(child, argv);
    return result < 0 ? result : 0;
}

static void child_let_go(struct child *child)
{
    close(child->fd);
    child->held = false;
}

int child_release(struct child *child)
{
    int code = 0;

    /* A child that was killed before its release sends no errno. child_await() reports the kill. */
    if (TEMP_FAILURE_RETRY(write(child->fd, "", 1)) != 1 ||
        TEMP_FAILURE_RETRY(read(child->fd, &code, sizeof code)) != sizeof code)
        code = 0;
    child_let_go(child);
    if (code == ENOENT && !strchr(child->name, '/'))
        print_error("%s: command not found", child->name);
    else if (code != 0)
        print_error("cannot run '%s': %s", child->name, strerror(code));
    return -code;
}

bool child_has_exited(const struct child *child)
{
    siginfo_t info = {0};

    return waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 ||
           info.si_pid != 0;
}

int child_await(struct child *child)
{
    int status;

    if (child->pid == 0)
        return 0;
    while (!child->held && !child_has_exited(child))
        signals_sleep(-1, NO_DEADLINE);
    signals_forget_command();
    if (child->held)
        child_let_go(child);

    long reaped = TEMP_FAILURE_RETRY(wait4(child->pid, &status, 0, &child->usage));
    child->pid = 0;
    if (reaped < 0)
        return fail_with(EXIT_ERROR, "cannot wait for '%s': %s", child->name, strerror(errno));
    return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}

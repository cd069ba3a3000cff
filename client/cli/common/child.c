/* SPDX-License-Identifier: MIT */
#include "client/cli/common/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

static _Noreturn void child_run(char **argv, int go_fd, int failure_fd)
{
    char go;

    if (TEMP_FAILURE_RETRY(read(go_fd, &go, 1)) != 1)
        _exit(EXIT_ERROR);
    execvp(argv[0], argv);

    int code = errno;
    if (write(failure_fd, &code, sizeof code) < 0)
        _exit(EXIT_ERROR);
    _exit(code == ENOENT || code == ENOTDIR ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static void pipe_close(const int ends[2])
{
    if (ends[0] >= 0) {
        close(ends[0]);
        close(ends[1]);
    }
}

int child_fork(struct child *child, char **argv)
{
    int go_pipe[2] = {-1, -1};
    int failure[2] = {-1, -1};
    pid_t pid = -1;
    /* If pmuctl inherited an ignored SIGCHLD, the kernel would discard the child's exit status. */
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);

    if (pipe2(go_pipe, O_CLOEXEC) == 0 && pipe2(failure, O_CLOEXEC) == 0)
        pid = fork();
    if (pid < 0) {
        int code = errno;

        pipe_close(go_pipe);
        pipe_close(failure);
        return fail_with(-code, "cannot start '%s': %s", argv[0], strerror(code));
    }
    if (pid == 0) {
        signal(SIGCHLD, inherited);
        close(go_pipe[1]);
        child_run(argv, go_pipe[0], failure[1]);
    }
    close(go_pipe[0]);
    close(failure[1]);
    *child = (struct child){
        .name = argv[0], .pid = pid, .held = true, .go_fd = go_pipe[1], .failure_fd = failure[0]};
    return 0;
}

static void child_let_go(struct child *child)
{
    close(child->go_fd);
    close(child->failure_fd);
    child->held = false;
}

int child_release(struct child *child)
{
    int code = 0;

    /* If the child was killed while held, there is no errno, and child_await() reports it. */
    if (TEMP_FAILURE_RETRY(write(child->go_fd, "", 1)) != 1 ||
        TEMP_FAILURE_RETRY(read(child->failure_fd, &code, sizeof code)) != sizeof code)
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

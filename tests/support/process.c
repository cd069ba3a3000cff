/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/harness.h"

pid_t process_fork(void)
{
    pid_t parent = getpid();
    pid_t pid = fork();

    if (pid < 0)
        cr_assert_fail("fork: %s", strerror(errno));
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(127);
    return pid;
}

int process_reap(pid_t pid)
{
    int status = 0;

    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid)
        cr_assert_fail("waitpid(%d): %s", pid, strerror(errno));
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void process_await_sleep(pid_t pid)
{
    /* /proc/PID/stat shows the new state before the switch, but reading this file waits for it. */
    const char *path = text("/proc/%d/syscall", pid);

    WAIT_UNTIL(!strstr(text_of_file(path), "running"), "process %d does not sleep", pid);
}

void process_suspend(pid_t pid)
{
    kill(pid, SIGSTOP);
    WAIT_UNTIL(*process_status(pid, "State") == 'T', "process %d does not stop", pid);
}

void process_signal_and_await_exit(pid_t pid, int number)
{
    struct pollfd exited = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};

    if (exited.fd < 0 && errno == ESRCH)
        return;
    kill(pid, number);
    cr_assert_eq(TEMP_FAILURE_RETRY(poll(&exited, 1, 30000)), 1, "process %d survives signal %d",
                 pid, number);
    close(exited.fd);
}

size_t process_children(pid_t parent, pid_t *children, size_t most)
{
    const char *list = text_of_file(text("/proc/%d/task/%d/children", parent, parent));
    size_t n = 0;

    for (char *end; n < most && *list; list = end + strspn(end, " \n"))
        children[n++] = (pid_t)strtol(list, &end, 10);
    return n;
}

const char *process_status(pid_t pid, const char *key)
{
    const char *heading = text("\n%s:", key);
    const char *value = strstr(text_of_file(text("/proc/%d/status", pid)), heading);

    cr_assert(value, "the kernel does not report %s", key);
    value += strlen(heading);
    value += strspn(value, " \t");
    return text("%.*s", (int)strcspn(value, "\n"), value);
}

long process_memory_kb(pid_t pid)
{
    /* This figure is exact, unlike those in /proc/PID/status. */
    const char *field = strstr(text_of_file(text("/proc/%d/smaps_rollup", pid)), "Anonymous:");

    cr_assert(field, "the kernel does not report anonymous memory");
    return strtol(field + strlen("Anonymous:"), NULL, 10);
}

void process_kill(pid_t pid)
{
    kill(pid, SIGKILL);
    process_reap(pid);
}

struct process process_start(const char *command)
{
    static unsigned serial;
    struct process process = {.command = command};
    const char *script = text("exec %s", command);

    serial++;
    process.out_path = text("%u.out", serial);
    process.err_path = text("%u.err", serial);

    int fds[] = {open("/dev/null", O_RDONLY | O_CLOEXEC),
                 open(process.out_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600),
                 open(process.err_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)};

    cr_assert(fds[0] >= 0 && fds[1] >= 0 && fds[2] >= 0, "open: %s", strerror(errno));
    process.pid = process_fork();
    if (process.pid == 0) {
        for (int i = 0; i < 3; i++)
            dup2(fds[i], i);
        execl("/bin/sh", "sh", "-c", script, NULL);
        _exit(127);
    }
    for (int i = 0; i < 3; i++)
        close(fds[i]);
    return process;
}

struct outcome process_finish(struct process process)
{
    struct outcome outcome = {.status = process_reap(process.pid), .command = process.command};

    outcome.out = text_of_file(process.out_path);
    outcome.err = text_of_file(process.err_path);
    return outcome;
}

struct outcome process_run(int status, const char *command)
{
    struct outcome outcome = process_finish(process_start(command));

    cr_assert_eq(outcome.status, status, "`%s` exited with %d, not %d:\n%s%s", command,
                 outcome.status, status, outcome.out, outcome.err);
    return outcome;
}

int process_call_as(uid_t uid, int (*function)(void))
{
    enum {
        NOT_CALLED = 255
    };
    pid_t pid = process_fork();

    if (pid == 0) {
        if (!user_become(uid))
            _exit(NOT_CALLED);
        _exit(-function());
    }

    int status = process_reap(pid);

    cr_assert_neq(status, NOT_CALLED, "cannot become user %u", uid);
    return -status;
}

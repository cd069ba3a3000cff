/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/tracer.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/procfs.h"

enum {
    TIMEOUT_SECONDS = 2,
    OPTIONS = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXIT,
};

/* The state of the tracer's own process. */
struct tracing {
    int fd;
    const pid_t *pids;
    size_t n_pids;
};

static pid_t tracer_of(pid_t tid)
{
    return (pid_t)proc_status_number(tid, "\nTracerPid:");
}

/* Returns 1 for a thread that was not yet traced, 0 for one that needs nothing, or -1. */
static int thread_seize(pid_t tid)
{
    char status[512];

    if (ptrace(PTRACE_SEIZE, tid, NULL, (long)OPTIONS) == 0)
        return 1;
    file_read(status, sizeof status, "/proc/%d/status", tid);
    return !*status || strstr(status, "\nState:\tZ") || strstr(status, "\nState:\tX") ||
                   tracer_of(tid) == getpid()
               ? 0
               : -1;
}

/* Threads that are not yet traced can start others, so this repeats until it finds none. */
static bool process_seize(pid_t pid)
{
    for (bool has_found = true; has_found;) {
        pid_t *tids = NULL;
        size_t n = 0;
        int result = 0;

        has_found = false;
        proc_add_threads(pid, &tids, &n);
        for (size_t i = 0; i < n && result >= 0; i++)
            has_found |= (result = thread_seize(tids[i])) > 0;
        free(tids);
        if (result < 0)
            return false;
    }
    return true;
}

static void tracing_send(const struct tracing *tracing, const struct tracer_report *report)
{
    if (send(tracing->fd, report, sizeof *report, MSG_NOSIGNAL) < 0)
        _exit(EXIT_FAILURE);
}

/* Returns whether the task is a new process. */
static bool tracing_announce(const struct tracing *tracing, pid_t tid)
{
    bool is_process = proc_status_number(tid, "\nTgid:") == tid;
    char answer;

    for (size_t i = 0; i < tracing->n_pids; i++)
        is_process &= tracing->pids[i] != tid;
    tracing_send(tracing, &(struct tracer_report){
                              .kind = is_process ? TRACER_NEW_PROCESS : TRACER_NEW_THREAD,
                              .tid = tid,
                          });
    if (recv(tracing->fd, &answer, 1, 0) != 1)
        _exit(EXIT_FAILURE);
    return is_process;
}

static void tracing_resume(const struct tracing *tracing, pid_t tid, int event, int number)
{
    struct tracer_report last = {.kind = TRACER_EXIT, .tid = tid};
    unsigned long child;

    if (event == PTRACE_EVENT_STOP) {
        /* This is a new task's first stop, or job control, in which the task must stay stopped. */
        if (tracing_announce(tracing, tid))
            ptrace(PTRACE_DETACH, tid, NULL, NULL);
        else
            ptrace(number == SIGTRAP ? PTRACE_CONT : PTRACE_LISTEN, tid, NULL, NULL);
        return;
    }
    if (event == PTRACE_EVENT_EXIT) {
        proc_read_name(tid, last.name, sizeof last.name);
        tracing_send(tracing, &last);
    } else if (event && ptrace(PTRACE_GETEVENTMSG, tid, NULL, &child) == 0) {
        /* The parent could otherwise exit, and end the run, before its child first stops. */
        tracing_announce(tracing, (pid_t)child);
    }
    ptrace(PTRACE_CONT, tid, NULL, (long)(event ? 0 : number));
}

static _Noreturn void tracing_run(const struct tracing *tracing, bool are_processes, pid_t parent)
{
    const struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    siginfo_t info;

    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    setsockopt(tracing->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(tracing->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    for (size_t i = 0; i < tracing->n_pids; i++)
        if (are_processes ? !process_seize(tracing->pids[i]) : thread_seize(tracing->pids[i]) < 0)
            _exit(EXIT_FAILURE);
    tracing_send(tracing, &(struct tracer_report){.kind = TRACER_READY});

    /* With WNOWAIT the kernel still delivers a signal if the tracer dies before passing it on. */
    while (waitid(P_ALL, 0, &info, WEXITED | WNOWAIT | __WALL) == 0) {
        if (info.si_code == CLD_TRAPPED || info.si_code == CLD_STOPPED)
            tracing_resume(tracing, info.si_pid, info.si_status >> 8, info.si_status & 0xff);
        else
            waitpid(info.si_pid, NULL, __WALL | WNOHANG);
    }
    /* Nothing is left to trace. An exit would tell pmuctl that tasks may be missed. */
    for (;;)
        pause();
}

bool tracer_start(struct tracer *tracer, const pid_t *pids, size_t n_pids, bool are_processes)
{
    const pid_t parent = getpid();
    struct tracer_report ready;
    sigset_t all, before;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    /* The tracer must not run pmuctl's handlers, which forward signals to the command. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);

    const pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        tracing_run(&(struct tracing){ends[1], pids, n_pids}, are_processes, parent);
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return false;
    }
    *tracer = (struct tracer){pid, ends[0]};
    if (TEMP_FAILURE_RETRY(recv(tracer->fd, &ready, sizeof ready, 0)) <= 0)
        tracer_stop(tracer);
    return tracer->pid;
}

bool tracer_next(struct tracer *tracer, struct tracer_report *report)
{
    if (!tracer->pid)
        return false;

    const ssize_t length = recv(tracer->fd, report, sizeof *report, MSG_DONTWAIT);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        tracer_stop(tracer);
    return length > 0;
}

void tracer_release(const struct tracer *tracer)
{
    send(tracer->fd, "", 1, MSG_NOSIGNAL);
}

bool tracer_has(const struct tracer *tracer, pid_t tid)
{
    return tracer->pid && tracer_of(tid) == tracer->pid;
}

void tracer_stop(struct tracer *tracer)
{
    if (!tracer->pid)
        return;
    kill(tracer->pid, SIGKILL);
    while (waitpid(tracer->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(tracer->fd);
    *tracer = (struct tracer){0};
}

/* SPDX-License-Identifier: MIT */
#include "client/cli/run/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/run/descriptors.h"
#include "client/cli/run/open.h"
#include "client/cli/run/paranoid.h"
#include "client/cli/run/proxy_calls.h"
#include "proto/deadline.h"

/* A tool closes its events in a row, so a lease shrinks only after a pause. */
#define SHRINK_AFTER (20 * NS_PER_MS)
#define RETRY_AFTER (250 * NS_PER_MS)
#define COLLECT_NATIVES_AFTER NS_PER_SECOND

enum source {
    LISTENER,
    CLOSES,
    NOTICES,
    CHILDREN,
    PARENT,
    SOURCES,
};

struct supervisor {
    const struct run_options *options;
    struct launch *launch;
    struct session session;
    struct proxies proxies;
    struct natives natives;
    struct pollfd sources[SOURCES];
    pid_t parent;
    pid_t command;        /* 0 once it has exited */
    struct call *waiting; /* the opens that --wait keeps */
    size_t n_waiting;
    uint64_t chores_at;
};

static void supervisor_serve(struct supervisor *self, const struct call *call)
{
    const long result = call->number == SYS_perf_event_open
                            ? open_serve(&self->proxies, &self->natives, call)
                            : proxies_serve(&self->proxies, call);

    if (result == CALL_WAITS)
        ARRAY_APPEND(self->waiting, self->n_waiting, *call);
    else
        call_answer(call, result);
}

static void supervisor_do_chores(struct supervisor *self)
{
    struct call *waiting = self->waiting;
    const size_t n_waiting = self->n_waiting;

    self->chores_at = NO_DEADLINE;
    self->proxies.awaits_shrink = false;
    proxy_leases_shrink(&self->proxies.leases, 0);
    natives_collect(&self->natives);
    self->waiting = NULL;
    self->n_waiting = 0;
    for (size_t w = 0; w < n_waiting; w++)
        supervisor_serve(self, &waiting[w]);
    free(waiting);
}

static void supervisor_plan_chores(struct supervisor *self)
{
    const uint64_t delay = self->proxies.awaits_shrink ? SHRINK_AFTER
                           : self->n_waiting           ? RETRY_AFTER
                           : self->natives.holds       ? COLLECT_NATIVES_AFTER
                                                       : 0;

    if (delay)
        self->chores_at = MIN(self->chores_at, monotonic_ns() + delay);
}

/* A proxied event's row shows its losses. A native event has no row, so the user is told. */
static void supervisor_take_notices(struct supervisor *self)
{
    struct summary *summary = &self->session.summary;
    struct pmuc_notice notice;
    int result;

    while ((result = pmuc_next_notice(self->session.broker.conn, &notice)) > 0) {
        if (notice.type == PMUC_ENDED || notice.type == PMUC_RESUMED ||
            !natives_have_lease(&self->natives, notice.lease))
            continue;
        summary->is_doubtful = true;
        summary_tell(summary, "lease %" PRIu64 ": %s", notice.lease, notice.message);
    }
    if (result < 0) {
        self->sources[NOTICES].fd = -1;
        summary->has_failed |= self->proxies.list || self->natives.holds;
        if (summary->has_failed)
            summary_tell(summary, "%s", pmuc_last_error());
    }
}

static bool supervisor_has_descendants(const struct supervisor *self)
{
    struct pollfd listener = {.fd = self->launch->listener};

    return poll(&listener, 1, 0) == 0;
}

static void supervisor_answer_parent(const struct supervisor *self, int wait_status,
                                     bool has_descendants)
{
    struct run_outcome outcome;

    memset(&outcome, 0, sizeof outcome);
    outcome.wait_status = wait_status;
    outcome.has_descendants = has_descendants;
    send(self->sources[PARENT].fd, &outcome, sizeof outcome, MSG_NOSIGNAL);
}

static _Noreturn void supervisor_exit(struct supervisor *self, int wait_status)
{
    broker_close(&self->session.broker);
    if (self->sources[PARENT].fd >= 0)
        supervisor_answer_parent(self, wait_status, false);
    _exit(EXIT_SUCCESS);
}

static void supervisor_end_command(struct supervisor *self, int wait_status)
{
    struct summary *summary = &self->session.summary;

    self->command = 0;
    supervisor_take_notices(self);
    proxies_collect(&self->proxies);
    proxies_summarize(&self->proxies);
    if (self->launch->mask_errno && !summary->saw_open)
        print_error("the command opened no event. PAPI and LIKWID give up when "
                    "kernel.perf_event_paranoid is %d, and no user namespace could hide that from "
                    "them (%s); allow user namespaces, or set it to 2",
                    paranoid_level(), strerror(self->launch->mask_errno));

    const bool is_inexact = summary_print(summary, wait_status != 0);
    if (summary->has_failed || (self->options->is_strict && (is_inexact || summary->was_busy)) ||
        (summary->was_busy && self->options->request.mode == PMUC_PINNED))
        wait_status = W_EXITCODE(EXIT_ERROR, 0);
    if (!supervisor_has_descendants(self))
        supervisor_exit(self, wait_status);
    stdio_silence(STDERR_FILENO);
    supervisor_answer_parent(self, wait_status, true);
    close(self->sources[PARENT].fd);
    self->sources[PARENT].fd = -1;
}

/* The parent stops and continues with the command, so that a shell's job control sees both. */
static void supervisor_reap(struct supervisor *self)
{
    struct signalfd_siginfo ignored;
    int status, commands_status = -1;

    while (read(self->sources[CHILDREN].fd, &ignored, sizeof ignored) > 0)
        continue;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (pid != self->command)
            continue;
        if (getppid() == self->parent)
            kill(self->parent, WIFSTOPPED(status) ? SIGSTOP : SIGCONT);
        if (WIFEXITED(status) || WIFSIGNALED(status))
            commands_status = status;
    }
    if (commands_status >= 0)
        supervisor_end_command(self, commands_status);
}

/* Only SIGKILL ends the parent early, and the command would have died of it too. */
static void supervisor_lose_parent(struct supervisor *self)
{
    close(self->sources[PARENT].fd);
    self->sources[PARENT].fd = -1;
    kill(self->command, SIGKILL);
}

static void supervisor_turn(struct supervisor *self)
{
    const struct timespec timeout = deadline_left(self->chores_at);
    const struct pollfd *sources = self->sources;
    struct call call;

    if (ppoll(self->sources, SOURCES, self->chores_at == NO_DEADLINE ? NULL : &timeout, NULL) < 0)
        return;
    if (sources[CLOSES].revents)
        proxies_collect(&self->proxies);
    if (sources[LISTENER].revents & POLLIN && call_receive(&call, sources[LISTENER].fd))
        supervisor_serve(self, &call);
    if (sources[LISTENER].revents & POLLHUP)
        self->sources[LISTENER].fd = -1;
    if (sources[NOTICES].revents)
        supervisor_take_notices(self);
    if (sources[PARENT].revents)
        supervisor_lose_parent(self);
    if (sources[CHILDREN].revents)
        supervisor_reap(self);
    if (self->chores_at != NO_DEADLINE && monotonic_ns() >= self->chores_at)
        supervisor_do_chores(self);
    supervisor_plan_chores(self);
}

/* A session of its own keeps the terminal's signals, and a stop of the job, from the supervisor. */
static int supervisor_start(struct supervisor *self)
{
    struct launch *launch = self->launch;
    struct rlimit limit;
    sigset_t children;

    /* Under Yama, only an ancestor may read a process's memory, so orphans must stay ours. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    const int error = launch_fork(launch);
    send(self->sources[PARENT].fd, &launch->child.pid, sizeof launch->child.pid, MSG_NOSIGNAL);
    if (error)
        return error;
    setsid();
    descriptors_drop((int[]){launch->listener, launch->child.fd, self->sources[PARENT].fd}, 3);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    listener_prepare(launch->listener);
    if (broker_open_or_start(&self->session.broker, self->options->socket) < 0)
        return -EIO;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    self->sources[LISTENER].fd = launch->listener;
    self->sources[CLOSES].fd = self->proxies.closes = epoll_create1(EPOLL_CLOEXEC);
    self->sources[NOTICES].fd = pmuc_fd(self->session.broker.conn);
    self->sources[CHILDREN].fd = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC);
    for (size_t s = 0; s < SOURCES; s++) {
        self->sources[s].events = POLLIN;
        if (self->sources[s].fd < 0)
            return fail_with(-EIO, "cannot watch the command: %s", strerror(errno));
    }
    return 0;
}

_Noreturn void supervisor_main(const struct run_options *options, struct launch *launch,
                               int channel)
{
    struct supervisor self = {
        .options = options,
        .launch = launch,
        .session = {.broker.is_quiet = true,
                    .request = options->request,
                    .is_native = options->is_native,
                    .range = launch->range},
        .proxies.leases.session = &self.session,
        .natives.session = &self.session,
        .sources[PARENT].fd = channel,
        .parent = getppid(),
        .chores_at = NO_DEADLINE,
    };

    if (supervisor_start(&self) < 0) {
        child_await(&launch->child);
        supervisor_exit(&self, W_EXITCODE(EXIT_ERROR, 0));
    }
    self.command = launch->child.pid;
    if (child_release(&launch->child) < 0)
        launch->mask_errno = 0;
    while (self.command || self.sources[LISTENER].fd >= 0)
        supervisor_turn(&self);
    supervisor_exit(&self, 0);
}

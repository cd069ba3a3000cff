/* SPDX-License-Identifier: MIT */
#include "client/cli/run/run.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/lease_flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/run/descriptors.h"
#include "client/cli/run/paranoid.h"
#include "client/cli/run/supervisor.h"

/* Returns 1 to go on, FLAGS_HELPED or -EINVAL. */
static int run_parse(struct run_options *options, struct launch *launch, int argc, char **argv)
{
    struct lease_flags lease;
    bool shows_paranoid = false;
    const struct flag flags[] = {
        {"native", NULL, "give the tool the kernel's own events, on held counters",
         .on = &options->is_native},
        {"strict", NULL, "exit with 125 unless every event fits and is exact",
         .on = &options->is_strict},
        {"no-namespace", NULL, "do not hide a perf_event_paranoid above 2 from COMMAND",
         .on = &shows_paranoid},
        SOCKET_FLAG(&options->socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl run",
        "[FLAGS] [--] COMMAND [ARGS]\n\n"
        "Runs COMMAND so that the broker serves each perf_event_open in it and its descendants.\n"
        "Exits with COMMAND's status, or with 125 if a pin is refused or the broker fails.",
        {flags, lease.table},
    };

    lease_flags_init(&lease);

    const int first = flags_parse(&syntax, argc, argv);
    if (first <= 0)
        return first;
    if (first == argc)
        return fail_with(-EINVAL, "give a command, as in 'pmuctl run -- perf stat true'");
    if (lease.family)
        return fail_with(-EINVAL, "a tool's leases end when it exits; leave out --family");
    if (lease.time_limit_ns)
        return fail_with(-EINVAL, "a tool cannot see that its counts have stopped; leave out "
                                  "--time-limit, or use timeout(1)");
    if (lease.pinned && (lease.weight || lease.min_share))
        return fail_with(-EINVAL,
                         "--share-weight and --min-share cannot be combined with --pinned");
    if (lease.preemptible && (!lease.pinned || options->is_native))
        return fail_with(-EINVAL,
                         "--preemptible needs --pinned, and cannot be combined with --native");
    options->request = lease_flags_request(&lease);
    launch->argv = argv + first;
    launch->range = options->is_native ? (struct fd_range){0} : fd_range_choose();
    launch->masks_paranoid = !options->is_native && !shows_paranoid && paranoid_needs_mask();
    return 1;
}

struct relay {
    int signals; /* a signalfd for all signals */
    pid_t supervisor, command;
    int pidfd; /* the command's */
};

/* The kernel sends a terminal's signals to the whole job, but a hangup only to a session leader. */
static void relay_signal(const struct relay *relay)
{
    struct signalfd_siginfo info;

    if (read(relay->signals, &info, sizeof info) != sizeof info || relay->pidfd < 0)
        return;
    const pid_t sender = (pid_t)info.ssi_pid, group = getpgid(relay->command);

    if (info.ssi_code == SI_KERNEL && (info.ssi_signo != SIGHUP || getsid(0) != getpid())) {
        /* Without us, a command that makes itself a process group's leader would still be the job.
         */
        if (group == relay->command)
            kill(-group, (int)info.ssi_signo);
    } else if ((info.ssi_code <= SI_USER || info.ssi_code == SI_KERNEL) &&
               sender != relay->command && sender != relay->supervisor) {
        syscall(SYS_pidfd_send_signal, relay->pidfd, info.ssi_signo, NULL, 0);
    }
}

/* A shell tells a command that died of a signal from one that exited, as when it ends a loop. */
static int run_finish_as(int wait_status)
{
    sigset_t fatal;

    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(wait_status), SIG_DFL);
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(wait_status));
    raise(WTERMSIG(wait_status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    return 128 + WTERMSIG(wait_status);
}

static int run_await(pid_t supervisor, int signals, int channel)
{
    struct pollfd sources[] = {{channel, POLLIN, 0}, {signals, POLLIN, 0}};
    struct relay relay = {.signals = signals, .supervisor = supervisor};
    struct run_outcome outcome;

    recv(channel, &relay.command, sizeof relay.command, 0);
    relay.pidfd = (int)syscall(SYS_pidfd_open, relay.command, 0);
    while (poll(sources, COUNT_OF(sources), -1) < 0 || !sources[0].revents)
        relay_signal(&relay);
    if (recv(channel, &outcome, sizeof outcome, 0) != sizeof outcome)
        return fail_with(EXIT_ERROR, "the supervisor has died, so the command's events have ended");
    if (!outcome.has_descendants)
        waitpid(supervisor, NULL, 0);
    return run_finish_as(outcome.wait_status);
}

int run_main(const char *socket, int argc, char **argv)
{
    struct run_options options = {.socket = socket};
    struct launch launch = {0};
    const int parsed = run_parse(&options, &launch, argc, argv);
    sigset_t all;
    int ends[2];

    if (parsed <= 0)
        return flags_exit_status(parsed);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &launch.signal_mask);

    const int signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    const pid_t supervisor =
        signals < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1
                                                                                       : fork();
    if (supervisor < 0)
        return fail_with(EXIT_ERROR, "cannot start '%s': %s", launch.argv[0], strerror(errno));
    close(ends[supervisor == 0 ? 0 : 1]);
    if (supervisor == 0)
        supervisor_main(&options, &launch, ends[1]);
    descriptors_drop((int[]){signals, ends[0]}, 2);
    return run_await(supervisor, signals, ends[0]);
}

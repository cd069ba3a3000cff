/* SPDX-License-Identifier: MIT */
#include "client/cli/top/top.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/top/screen.h"
#include "proto/deadline.h"

#define INTERVAL_MIN_NS (10 * NS_PER_MS)
#define OVERDUE_NS (2 * NS_PER_SECOND)

enum {
    TICK_MS = 1000,
    EXIT_SIGNALLED = 128,
};

static int signals_open(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH};
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);

    int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd >= 0 ? fd : fail_with(-EIO, "cannot watch for signals: %s", strerror(errno));
}

static void top_state_update(struct top_state *state, uint64_t *heard_ns, uint64_t interval_ns)
{
    const uint64_t now = monotonic_ns();

    if (poller_take(&state->latest)) {
        *heard_ns = now;
        status_view_clear(&state->view);
        if (state->latest.status) {
            status_view_make(&state->view, state->latest.status);
            state->had_broker = true;
        }
    }

    const uint64_t silence = now - *heard_ns;
    const bool is_overdue = silence > interval_ns && silence - interval_ns > OVERDUE_NS;
    state->silent_seconds = is_overdue ? silence / NS_PER_SECOND : 0;
}

/* Returns the exit status. */
static int top_run(struct top_state *state, int signal_fd, int poller_fd, uint64_t interval_ns)
{
    struct screen screen = {0};
    uint64_t heard_ns = monotonic_ns();

    for (;;) {
        struct pollfd fds[] = {
            {STDIN_FILENO, POLLIN, 0}, {signal_fd, POLLIN, 0}, {poller_fd, POLLIN, 0}};
        struct signalfd_siginfo caught;

        poll(fds, COUNT_OF(fds), TICK_MS);
        while (read(signal_fd, &caught, sizeof caught) == sizeof caught)
            if (caught.ssi_signo != SIGWINCH)
                return EXIT_SIGNALLED + (int)caught.ssi_signo;
        if (fds[0].revents & (POLLHUP | POLLERR | POLLNVAL))
            return EXIT_SIGNALLED + SIGHUP;
        if (!screen_read_keys(&screen))
            return EXIT_SUCCESS;
        top_state_update(state, &heard_ns, interval_ns);
        screen_draw(&screen, state);
    }
}

int top_main(const char *socket, int argc, char **argv)
{
    uint64_t interval_ns = NS_PER_SECOND;
    const struct flag flags[] = {
        {"interval", "TIME", "how often to refresh; a bare number is seconds (1)",
         .time_ns = &interval_ns, .unit_ns = NS_PER_SECOND, .letter = 'd'},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl top",
        "[FLAGS]\n\nShows the counters, their holders and the queue, live. The keys are on the "
        "screen.",
        {flags},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    if (parsed <= 0)
        return flags_exit_status(parsed);
    if (interval_ns < INTERVAL_MIN_NS)
        return fail_with(EXIT_ERROR, "--interval must be 10ms or more");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail_with(EXIT_ERROR, "top needs a terminal; 'pmuctl status' prints the same "
                                     "facts for a pipe or a file");

    const int signal_fd = signals_open();
    if (signal_fd < 0)
        return EXIT_ERROR;
    const int poller_fd = poller_start(socket, interval_ns);
    if (poller_fd < 0 || screen_open() < 0)
        return EXIT_ERROR;

    struct top_state state = {0};
    const int status = top_run(&state, signal_fd, poller_fd, interval_ns);
    screen_close();
    status_view_clear(&state.view);
    pmuc_snapshot_free(state.latest.status);
    close(signal_fd);
    return status;
}

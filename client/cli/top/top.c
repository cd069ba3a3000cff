/* SPDX-License-Identifier: MIT */
/* pmuctl top: the broker's status, live. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/cli/array.h"
#include "client/cli/commands.h"
#include "client/cli/complain.h"
#include "client/cli/flags.h"
#include "client/cli/signals.h"
#include "client/cli/top/screen.h"

#define INTERVAL_MIN_NS (10 * NS_PER_MS)
#define PATIENCE_NS (2 * NS_PER_SECOND)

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
    return fd >= 0 ? fd : complain_and(-EIO, "cannot watch for signals: %s", strerror(errno));
}

static void scene_update(struct scene *scene, uint64_t *heard_ns, uint64_t interval_ns)
{
    const uint64_t now = signals_now_ns();

    if (feed_take(&scene->news)) {
        *heard_ns = now;
        roster_clear(&scene->roster);
        if (scene->news.status) {
            roster_make(&scene->roster, scene->news.status);
            scene->had_broker = true;
        }
    }

    const uint64_t silence = now - *heard_ns;
    const bool is_overdue = silence > interval_ns && silence - interval_ns > PATIENCE_NS;
    scene->silent_seconds = is_overdue ? silence / NS_PER_SECOND : 0;
}

/* Gives the exit status. */
static int top_run(struct scene *scene, int signal_fd, int feed_fd, uint64_t interval_ns)
{
    struct screen screen = {0};
    uint64_t heard_ns = signals_now_ns();

    for (;;) {
        struct pollfd fds[] = {
            {STDIN_FILENO, POLLIN, 0}, {signal_fd, POLLIN, 0}, {feed_fd, POLLIN, 0}};
        struct signalfd_siginfo caught;

        poll(fds, COUNT_OF(fds), TICK_MS);
        while (read(signal_fd, &caught, sizeof caught) == sizeof caught)
            if (caught.ssi_signo != SIGWINCH)
                return EXIT_SIGNALLED + (int)caught.ssi_signo;
        if (fds[0].revents & (POLLHUP | POLLERR | POLLNVAL))
            return EXIT_SIGNALLED + SIGHUP;
        if (!screen_read_keys(&screen))
            return EXIT_SUCCESS;
        scene_update(scene, &heard_ns, interval_ns);
        screen_draw(&screen, scene);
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
        (const struct flag *const[]){flags, NULL},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    if (parsed <= 0)
        return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_TROUBLE;
    if (interval_ns < INTERVAL_MIN_NS)
        return complain_and(EXIT_TROUBLE, "--interval must be 10ms or more");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return complain_and(EXIT_TROUBLE, "top needs a terminal; 'pmuctl status' prints the same "
                                          "facts for a pipe or a file");

    const int signal_fd = signals_open();
    if (signal_fd < 0)
        return EXIT_TROUBLE;
    const int feed_fd = feed_start(socket, interval_ns);
    if (feed_fd < 0 || screen_open() < 0)
        return EXIT_TROUBLE;

    struct scene scene = {0};
    const int status = top_run(&scene, signal_fd, feed_fd, interval_ns);
    screen_close();
    roster_clear(&scene.roster);
    pmuc_snapshot_free(scene.news.status);
    close(signal_fd);
    return status;
}

/* SPDX-License-Identifier: MIT */
/* The library's calls wait for as long as the socket is open, so an alarm shuts it down. */
#include "client/cli/export/visit.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

static volatile sig_atomic_t watched_fd = -1;
static volatile sig_atomic_t is_overdue;

static void visit_break(int number)
{
    const int saved = errno;

    (void)number;
    is_overdue = true;
    shutdown(watched_fd, SHUT_RDWR);
    errno = saved;
}

static void alarm_set(uint64_t length_ns)
{
    const uint64_t us = length_ns / 1000 + (length_ns % 1000 > 0);
    /* It repeats, in case it first rings just before connect() blocks. */
    const struct itimerval timer = {
        .it_value = {(time_t)(us / 1000000), (suseconds_t)(us % 1000000)},
        .it_interval = {.tv_usec = length_ns ? 100000 : 0},
    };
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, SIGALRM);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = visit_break}, NULL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    setitimer(ITIMER_REAL, &timer, NULL);
}

/* Gives a copy of `watched_fd`, for the library to own. */
static int visit_dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (strlen(path) >= sizeof address.sun_path)
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));
    watched_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (watched_fd < 0 || connect(watched_fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -errno;

    const int copy = fcntl(watched_fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -errno : copy;
}

int visit_begin(struct visit *visit, const char *path, uint64_t timeout_ns)
{
    *visit = (struct visit){0};
    if (!path)
        path = getenv("PMUBROKER_SOCKET");
    if (!path || !*path)
        path = PMUC_DEFAULT_SOCKET;
    is_overdue = false;
    alarm_set(timeout_ns);

    const int fd = visit_dial(path);
    if (fd >= 0 || is_overdue)
        return visit_check(visit, fd < 0 ? fd : pmuc_connect_fd(fd, &visit->conn));
    snprintf(
        visit->trouble, sizeof visit->trouble,
        "cannot reach the broker at %s: %s; start pmubrokerd, or name its socket with --socket",
        path, strerror(-fd));
    return fd;
}

int visit_check(struct visit *visit, int result)
{
    if (result < 0)
        snprintf(visit->trouble, sizeof visit->trouble, "%s",
                 is_overdue ? "the broker did not answer in time; see its log, or raise --timeout"
                            : pmuc_last_error());
    return result;
}

void visit_end(struct visit *visit)
{
    pmuc_disconnect(visit->conn);
    visit->conn = NULL;
    alarm_set(0);
    if (watched_fd >= 0)
        close(watched_fd);
    watched_fd = -1;
}

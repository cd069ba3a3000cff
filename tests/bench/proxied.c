/* SPDX-License-Identifier: MIT */
/*
 * Times opens and reads by proxy, each by turns with its baseline. tests/bench/run starts this
 * program under `pmuctl run`. Exits with 1 after a miss.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <pmuclient.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    ROUNDS = 1001,
    BATCH = 10,
};

static struct pmuc_lease *lease;
static int echo_fd, event_fd;

static double now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int event_open(uint64_t config)
{
    const struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_SOFTWARE,
        .config = config,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };
    const int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

    if (fd < 0)
        err(2, "perf_event_open");
    return fd;
}

/* The supervisor deals with closed events before it refuses an open that has no target. */
static void event_close(int fd)
{
    const struct perf_event_attr attr = {.size = sizeof attr, .type = PERF_TYPE_SOFTWARE};
    uint64_t values[3];

    close(fd);
    syscall(SYS_perf_event_open, &attr, -1, -1, -1, 0);
    /* A read makes the remaining event's lease shrink now, and not during the next open. */
    if (event_fd && read(event_fd, values, sizeof values) < 0)
        err(2, "read");
}

static double time_open(void)
{
    const double start = now_us();
    const int fd = event_open(PERF_COUNT_SW_PAGE_FAULTS);
    const double us = now_us() - start;
    struct stat file;

    if (fstat(fd, &file) < 0 || !S_ISFIFO(file.st_mode))
        errx(2, "the event is not proxied; start this program under 'pmuctl run'");
    event_close(fd);
    return us;
}

static double time_round_trip(void)
{
    const double start = now_us();
    char byte = 0;

    for (int step = 0; step < BATCH; step++)
        if (send(echo_fd, &byte, 1, 0) != 1 || recv(echo_fd, &byte, 1, 0) != 1)
            errx(2, "the echo server has failed");
    return (now_us() - start) / BATCH;
}

static double time_proxied_read(void)
{
    const double start = now_us();
    uint64_t values[3];

    for (int step = 0; step < BATCH; step++)
        if (read(event_fd, values, sizeof values) != sizeof values)
            err(2, "read");
    return (now_us() - start) / BATCH;
}

static double time_fresh_read(void)
{
    const double start = now_us();
    struct pmuc_count count;

    for (int step = 0; step < BATCH; step++)
        if (pmuc_read(lease, &count, 1) < 0)
            errx(2, "%s", pmuc_last_error());
    return (now_us() - start) / BATCH;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

struct race {
    const char *work, *beside;
    double (*time_work)(void), (*time_baseline)(void);
    double most_ratio, most_us; /* the work meets its target if it is under either */
};

/* Prints the two medians. Returns whether the target is missed. */
static bool race_run(struct race race)
{
    static double times[2][ROUNDS];

    /* Each side goes first in every other round. */
    for (size_t turn = 0; turn < 2 * (size_t)ROUNDS; turn++) {
        const size_t side = (turn + turn / 2) % 2;

        times[side][turn / 2] = side ? race.time_baseline() : race.time_work();
    }
    for (size_t side = 0; side < 2; side++)
        qsort(times[side], ROUNDS, sizeof **times, compare_times);

    const double us = times[0][ROUNDS / 2], baseline_us = times[1][ROUNDS / 2];
    const bool missed = us / baseline_us >= race.most_ratio && us >= race.most_us;

    printf("%-38s %11.3f us | %-30s %11.3f us | %6.3f (under %g", race.work, us, race.beside,
           baseline_us, us / baseline_us, race.most_ratio);
    if (race.most_us > 0)
        printf(", or %g us", race.most_us);
    printf(")%s\n", missed ? "  MISS" : "");
    return missed;
}

/* The server exits when this process does. */
static void echo_start(void)
{
    int ends[2];
    const pid_t server = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) < 0 ? -1 : fork();

    if (server < 0)
        err(2, "cannot start the echo server");
    close(ends[server ? 1 : 0]);
    echo_fd = ends[0];
    if (server)
        return;
    for (char byte; recv(ends[1], &byte, 1, 0) == 1;)
        send(ends[1], &byte, 1, 0);
    _exit(0);
}

int main(void)
{
    struct pmuc_conn *conn;
    bool missed;

    echo_start();
    missed = race_run((struct race){"open by proxy, a tool's first event", "socket round trip",
                                    time_open, time_round_trip, 5, 300});
    event_fd = event_open(PERF_COUNT_SW_TASK_CLOCK);
    missed |= race_run((struct race){"open by proxy, a second event", "socket round trip",
                                     time_open, time_round_trip, 5, 300});
    if (pmuc_connect(NULL, &conn) < 0 ||
        pmuc_reserve(conn,
                     &PMUC_REQUEST(.events = "task-clock:u", .scope = PMUC_THREAD, .pid = getpid()),
                     &lease) < 0)
        errx(2, "%s", pmuc_last_error());
    missed |= race_run(
        (struct race){"proxied read", "fresh read", time_proxied_read, time_fresh_read, 1.5, 0});
    pmuc_disconnect(conn);
    return missed;
}

/* SPDX-License-Identifier: MIT */
/* The library's calls, beside PAPI and beside the least that a broker could do. */
#include <linux/perf_event.h>
#include <papi.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/bench/speed/speed.h"

static struct pmuc_conn *conn;
static struct pmuc_lease *lease;
static int papi_set = PAPI_NULL, bare_fd;

static void lease_read(void)
{
    struct pmuc_count counts[2];

    check(pmuc_read(lease, counts, 2));
}

static void lease_peek(void)
{
    struct pmuc_count counts[2];
    uint64_t age;

    check(pmuc_peek(lease, counts, 2, &age));
}

static void papi_read(void)
{
    long long values[2];

    if (PAPI_read(papi_set, values) != PAPI_OK)
        errx(2, "PAPI_read failed");
}

static void papi_start(void)
{
    if (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT ||
        PAPI_create_eventset(&papi_set) != PAPI_OK ||
        PAPI_add_named_event(papi_set, "perf::TASK-CLOCK") != PAPI_OK ||
        PAPI_add_named_event(papi_set, "perf::PAGE-FAULTS") != PAPI_OK ||
        PAPI_start(papi_set) != PAPI_OK)
        errx(2, "PAPI cannot count " EVENTS " here");
}

/* A server that does only what the kernel needs: 'o' opens the events, 'r' reads, 'c' closes. */
static void bare_serve(int fd, pid_t client)
{
    static const uint64_t configs[] = {PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS};
    uint64_t values[2][3];
    int events[2] = {-1, -1};

    for (char order; recv(fd, &order, 1, 0) == 1; send(fd, values, sizeof values, 0)) {
        for (int e = 0; e < 2; e++) {
            const struct perf_event_attr attr = {
                .size = sizeof attr,
                .type = PERF_TYPE_SOFTWARE,
                .config = configs[e],
                .inherit = 1,
                .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            };

            if (order == 'o')
                events[e] = (int)syscall(SYS_perf_event_open, &attr, client, -1, -1, 0);
            if (events[e] < 0 ||
                (order == 'r' && read(events[e], values[e], sizeof values[e]) < 0) ||
                (order == 'c' && close(events[e]) < 0))
                _exit(1);
        }
    }
    _exit(0);
}

static pid_t bare_start(void)
{
    int fds[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds) < 0)
        err(2, "socketpair");
    const pid_t server = child_fork();
    if (!server)
        bare_serve(fds[1], getppid());
    close(fds[1]);
    bare_fd = fds[0];
    return server;
}

static void bare_ask(char order)
{
    uint64_t values[6];

    if (send(bare_fd, &order, 1, 0) != 1 || recv(bare_fd, values, sizeof values, 0) <= 0)
        errx(2, "the bare server has failed");
}

static void bare_read(void)
{
    bare_ask('r');
}

static void bare_reserve(void)
{
    bare_ask('o');
    bare_ask('c');
}

static void lease_take(uint32_t flags, uint64_t refresh_ns)
{
    check(pmuc_reserve(conn,
                       &PMUC_REQUEST(.events = EVENTS, .mode = PMUC_PINNED, .flags = flags,
                                     .refresh_ns = refresh_ns),
                       &lease));
}

static void lease_reserve(void)
{
    lease_take(0, 0);
    check(pmuc_release(lease));
}

void bench_reads(void)
{
    const struct broker_process broker = broker_process_start();
    const pid_t bare = bare_start();
    double ns[2];

    conn = broker_process_connect(&broker);
    bare_ask('o');
    lease_take(0, 100000000);
    race(lease_read, bare_read, 300, 50, ns);
    report("fresh read", "round trip and kernel reads", ns, 1.25);
    child_stop(bare);

    papi_start();
    race(lease_peek, papi_read, 300, 500, ns);
    report("peek", "PAPI_read", ns, 0.05);
    check(pmuc_release(lease));
    lease_take(PMUC_DIRECT, 0);
    race(lease_read, papi_read, 300, 500, ns);
    report(pmuc_get_read_path(lease, NULL) == PMUC_BY_BROKER ? "direct read, which fell back"
                                                             : "direct read",
           "PAPI_read", ns, 1);
    PAPI_stop(papi_set, (long long[2]){0});
    PAPI_shutdown();
    pmuc_disconnect(conn);
    broker_process_stop(&broker);
}

void bench_reserve(void)
{
    const struct broker_process broker = broker_process_start();
    const pid_t bare = bare_start();
    double ns[2];

    conn = broker_process_connect(&broker);
    race(lease_reserve, bare_reserve, 300, 10, ns);
    report("reserve and release", "2 round trips, open and close", ns, 2);
    /* The first lease on a task also starts the watch for setuid execs. */
    check(pmuc_reserve(conn, &PMUC_REQUEST(.events = "dummy"), &lease));
    race(lease_reserve, bare_reserve, 300, 10, ns);
    report("the same, beside another lease", "2 round trips, open and close", ns, 2);
    child_stop(bare);
    pmuc_disconnect(conn);
    broker_process_stop(&broker);
}

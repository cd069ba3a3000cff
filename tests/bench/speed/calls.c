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

/* PAPI turns its perf_event component off if libpfm4 does not know the CPU's model. */
static bool papi_start(void)
{
    const bool is_loaded = PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT;
    const PAPI_component_info_t *perf = is_loaded ? PAPI_get_component_info(0) : NULL;

    if (is_loaded && PAPI_create_eventset(&papi_set) == PAPI_OK &&
        PAPI_add_named_event(papi_set, "perf::TASK-CLOCK") == PAPI_OK &&
        PAPI_add_named_event(papi_set, "perf::PAGE-FAULTS") == PAPI_OK &&
        PAPI_start(papi_set) == PAPI_OK)
        return true;
    printf("PAPI cannot count here (%s), so the system call of PAPI_read stands in for it\n",
           perf && perf->disabled ? perf->disabled_reason : "it refuses " EVENTS);
    return false;
}

static int group_fds[2];

static void group_open(void)
{
    for (int e = 0; e < 2; e++) {
        const struct perf_event_attr attr = {
            .size = sizeof attr,
            .type = PERF_TYPE_SOFTWARE,
            .config = e ? PERF_COUNT_SW_PAGE_FAULTS : PERF_COUNT_SW_TASK_CLOCK,
            .read_format = PERF_FORMAT_GROUP,
        };

        group_fds[e] = (int)syscall(SYS_perf_event_open, &attr, 0, -1, e ? group_fds[0] : -1, 0);
        if (group_fds[e] < 0)
            err(2, "perf_event_open");
    }
}

static void group_read(void)
{
    uint64_t words[3];

    if (read(group_fds[0], words, sizeof words) != sizeof words)
        err(2, "cannot read the group");
}

/* The targets are relative to PAPI_read, so the ratio to its stand-in has none. */
static void race_papi(const char *work, void (*ours)(void), bool has_papi, double most)
{
    double ns[2];

    race(ours, has_papi ? papi_read : group_read, 300, 500, ns);
    if (has_papi)
        report(work, "PAPI_read", ns, most);
    else
        printf("%-38s %11.3f us | %-30s %11.3f us | %6.3f\n", work, ns[0] / 1000, "read of a group",
               ns[1] / 1000, ns[0] / ns[1]);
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
    report("fresh read", "round trip and kernel reads", ns, 1.15);
    child_stop(bare);

    const bool has_papi = papi_start();
    if (!has_papi)
        group_open();
    race_papi("peek", lease_peek, has_papi, 0.05);
    check(pmuc_release(lease));
    lease_take(PMUC_DIRECT, 0);
    race_papi(pmuc_get_read_path(lease, NULL) == PMUC_BY_BROKER ? "direct read, which fell back"
                                                                : "direct read",
              lease_read, has_papi, 1);
    if (has_papi) {
        PAPI_stop(papi_set, (long long[2]){0});
    } else {
        close(group_fds[1]);
        close(group_fds[0]);
    }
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
    report("reserve and release", "2 round trips, open and close", ns, 1.5);
    check(pmuc_reserve(conn, &PMUC_REQUEST(.events = "dummy"), &lease));
    race(lease_reserve, bare_reserve, 300, 10, ns);
    report("the same, beside another lease", "2 round trips, open and close", ns, 1.5);
    child_stop(bare);
    pmuc_disconnect(conn);
    broker_process_stop(&broker);
}

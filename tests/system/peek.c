/* SPDX-License-Identifier: MIT */
/* Reading a lease from its shared page. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

#define MILLISECOND UINT64_C(1000000)
#define HOUR (3600000 * MILLISECOND)

static struct pmuc_count peek(struct pmuc_lease *lease, uint64_t *age)
{
    struct pmuc_count count;

    assert_ok(pmuc_peek(lease, &count, 1, age));
    return count;
}

static struct pmuc_lease *lease_on(struct pmuc_conn *conn, struct puppet job, uint64_t refresh)
{
    return client_reserve(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid,
                          .refresh_ns = refresh);
}

SYSTEM_TEST(peek, page_follows_the_count_by_itself_and_keeps_the_last)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct puppet job = puppet_start();
    struct pmuc_lease *lease = lease_on(conn, job, MILLISECOND);
    uint64_t age;

    cr_assert_str_eq(peek(lease, NULL).name, client_read(lease, 0).name);
    puppet_do(job, "hit 0 100");
    WAIT_UNTIL(peek(lease, NULL).value == 100, "the page stays behind");
    assert_status(peek(lease, NULL), PMUC_EXACT);

    puppet_do(job, "hit 0 7");
    process_kill(job.pid);
    client_await(lease, conn, PMUC_ENDED);
    cr_assert_eq(peek(lease, &age).value, 107);
    cr_assert_eq(age, 0);
}

SYSTEM_TEST(peek, page_follows_the_count_through_a_restart_and_a_crash)
{
    need_root();
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = lease_on(client_connect(), job, MILLISECOND);

    puppet_do(job, "hit 0 100");
    process_run(0, "pmuctl restart");
    puppet_do(job, "hit 0 20");
    WAIT_UNTIL(peek(lease, NULL).value == 120, "the page stays behind after a restart");
    cr_assert_eq(kill(broker_pid(), SIGKILL), 0);
    puppet_do(job, "hit 0 3");
    WAIT_UNTIL(peek(lease, NULL).value == 123, "the page stays behind after a crash");
    assert_status(peek(lease, NULL), PMUC_EXACT);
}

SYSTEM_TEST(peek, age_tells_how_stale_it_is)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = lease_on(client_connect(), job, HOUR);
    uint64_t age;

    puppet_do(job, "hit 0 100");
    WAIT_UNTIL((peek(lease, &age), age > 20 * MILLISECOND), "it does not age");
    cr_assert_eq(peek(lease, NULL).value, 0);

    const unsigned long before = clock_ms(CLOCK_MONOTONIC);
    assert_exact(lease, 0, 100);
    cr_assert_eq(peek(lease, &age).value, 100);
    cr_assert_leq(age / MILLISECOND, clock_ms(CLOCK_MONOTONIC) - before + 1);
    assert_ok(pmuc_reset(lease));
    cr_assert_eq(peek(lease, NULL).value, 0);
}

/* Strict seccomp kills at any call but read, write and exit, and also forbids reading the TSC. */
static int peek_under_seccomp(void)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    struct pmuc_count count;

    if (pmuc_connect(NULL, &conn) < 0 ||
        pmuc_reserve(conn, &PMUC_REQUEST(.events = "task-clock", .refresh_ns = HOUR), &lease) < 0 ||
        kill(broker_pid(), SIGSTOP) < 0)
        return 1;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) < 0)
        return 77;
    return pmuc_peek(lease, &count, 1, NULL) < 0 || count.value == 0;
}

SYSTEM_TEST(peek, takes_no_system_call_and_no_broker)
{
    need_counting();
    broker_start();

    const pid_t child = process_fork();
    if (!child)
        syscall(SYS_exit, peek_under_seccomp());
    const int status = process_reap(child);
    kill(broker_pid(), SIGCONT);
    if (status == 77)
        harness_skip("a seccomp filter is in place already");
    cr_assert_eq(status, 0);
}

/* As /proc/self/maps has it: "START-END". */
static const char *page_range(void)
{
    char *maps = text_of_file("/proc/self/maps");
    char *line = strstr(maps, "/memfd:pmuclient");

    cr_assert(line, "no page is mapped");
    while (line > maps && line[-1] != '\n')
        line--;
    return text("%.*s", (int)strcspn(line, " "), line);
}

SYSTEM_TEST(peek, client_that_writes_or_resizes_its_page_harms_nobody)
{
    need_root();
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = lease_on(client_connect(), job, MILLISECOND);
    const int fd = open(text("/proc/self/map_files/%s", page_range()), O_RDWR);

    cr_assert_geq(fd, 0);
    cr_assert(ftruncate(fd, 0) < 0 && errno == EPERM);
    cr_assert(ftruncate(fd, 1 << 20) < 0 && errno == EPERM);
    cr_assert_eq(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), 0);
    close(fd);

    uint8_t *page = (uint8_t *)strtoul(page_range(), NULL, 16);
    cr_assert_eq(mprotect(page, 4096, PROT_READ | PROT_WRITE), 0);
    memset(page, 0xff, 4096);
    puppet_do(job, "hit 0 5");
    assert_exact(lease, 0, 5);
    cr_assert_eq(peek(lease, NULL).value, 5);

    assert_ok(pmuc_release(lease));
    assert_lacks(text_of_file(text("/proc/%d/maps", broker_pid())), "memfd:pmuclient");
}

static int raw_share(int conn, int page)
{
    cr_assert_eq(raw_send(conn, raw_with_handle(WIRE_SHARE, 1), page, 1), 0);
    return raw_receive(conn);
}

/* To add a seal, the broker would have to wait for a lock that the client can hold. */
SYSTEM_TEST(peek, broker_needs_seals_and_adds_none)
{
    /* events = "dummy", refresh_ns = 2^32 */
    static const char request[] = "\x03\x80\x16\0"
                                  "\x01\xc0\x06\0dummy\0"
                                  "\x16\xa0\x08\0\0\0\0\0\x01\0\0\0";
    struct raw_packet reserve = raw_bare(WIRE_RESERVE);

    need_counting();
    broker_start();
    memcpy(reserve.bytes + reserve.length, request, sizeof request - 1);
    reserve.length += sizeof request - 1;

    const int conn = raw_connect_and_greet();
    const int page = memfd_create("page", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    cr_assert(raw_call(conn, reserve) == 0 && ftruncate(page, 4096) == 0);
    cr_assert_eq(raw_share(conn, page), -EINVAL);
    cr_assert_eq(fcntl(page, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), 0);

    const int seals = fcntl(page, F_GET_SEALS);
    cr_assert_eq(raw_share(conn, page), 0);
    cr_assert_eq(fcntl(page, F_GET_SEALS), seals);
}

SYSTEM_TEST(peek, needs_a_page_and_a_sensible_interval)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_count count;

    assert_refused(pmuc_peek(client_reserve(conn, .events = "task-clock"), &count, 1, NULL),
                   -EINVAL, "refresh_ns");
    assert_refused(client_ask(conn, .events = "task-clock", .refresh_ns = MILLISECOND - 1), -EINVAL,
                   "at most once a millisecond");
}

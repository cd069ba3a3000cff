/* SPDX-License-Identifier: MIT */
/* A thread that counts itself. */
#include <pthread.h>

#include "tests/support/harness.h"

/* The kernel setting that lets a thread read its counters' registers. */
#ifdef __x86_64__
#define USER_ACCESS "rdpmc"
#define USER_ACCESS_FILE "/sys/bus/event_source/devices/cpu*/rdpmc"
#else
#define USER_ACCESS "perf_user_access"
#define USER_ACCESS_FILE "/proc/sys/kernel/perf_user_access"
#endif

static void need_direct_reads(void)
{
    need_guest();
    if (machine_is_hybrid())
        harness_skip("the suite x86_direct tests a hybrid CPU");
}

static void user_access_set(bool on)
{
    process_run(0, text("sh -c 'echo %d | tee " USER_ACCESS_FILE "'", on));
}

static struct pmuc_lease *direct_new(struct pmuc_conn *conn, const char *events,
                                     enum pmuc_read_path path, const char *reason)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = events, .flags = PMUC_DIRECT);
    const char *why;

    cr_assert_eq(pmuc_get_read_path(lease, &why), path, "%s", why);
    assert_contains(why, reason);
    return lease;
}

/* The same code runs for any length, so the instructions that the reads add are the same too. */
__attribute__((noinline)) static struct pmuc_count loop_measure(struct pmuc_lease *lease,
                                                                unsigned long instructions)
{
    struct pmuc_count before, after;

    pmuc_read(lease, &before, 1);
    loop_run(instructions);
    pmuc_read(lease, &after, 1);
    assert_ok(pmuc_interval(&before, &after, &after));
    return after;
}

/* An interrupt makes a read retry and adds instructions, so the smallest count is the true one. */
static uint64_t loop_least(struct pmuc_lease *lease, unsigned long instructions)
{
    uint64_t least = UINT64_MAX;

    for (int round = 0; round < 5; round++) {
        const struct pmuc_count count = loop_measure(lease, instructions);

        assert_status(count, PMUC_EXACT);
        least = count.value < least ? count.value : least;
    }
    return least;
}

SYSTEM_TEST(direct, read_is_exact_and_takes_no_system_call_while_others_rotate)
{
    need_direct_reads();
    user_access_set(true);
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *rivals[] = {
        client_reserve(conn, .events = distinct_events(0, COUNTERS), .scope = PMUC_SYSTEM),
        client_reserve(conn, .events = distinct_events(COUNTERS, COUNTERS), .scope = PMUC_SYSTEM),
    };
    struct pmuc_lease *lease = direct_new(conn, "instructions:u", PMUC_BY_REGISTER, "");
    const uint64_t overhead = loop_least(lease, 2) - 2;

    cr_assert_eq(loop_least(lease, 4000000) - overhead, 4000000);
    cr_assert_lt(overhead, 400);
    for (size_t r = 0; r < 2; r++)
        assert_status(client_read(rivals[r], 0), PMUC_SCALED);

    struct pmuc_lease *calls =
        client_reserve(conn, .events = "raw_syscalls:sys_enter", .scope = PMUC_THREAD);
    struct pmuc_count marks[3], count;
    assert_ok(pmuc_read(calls, &marks[0], 1));
    for (int m = 1; m < 3; m++) {
        for (int reads = m == 1 ? 0 : 1000; reads > 0; reads--)
            pmuc_read(lease, &count, 1);
        pmuc_read(calls, &marks[m], 1);
    }
    /* Reading `calls` itself takes a few system calls. */
    cr_assert_lt(marks[2].value - marks[1].value, 20);
    cr_assert_gt(marks[2].value, marks[1].value);
}

SYSTEM_TEST(direct, without_access_to_registers_it_reads_by_system_call)
{
    need_direct_reads();
    user_access_set(false);
    broker_start();

    struct pmuc_lease *lease =
        direct_new(client_connect(), "instructions:u", PMUC_BY_SYSTEM_CALL, USER_ACCESS);

    cr_assert_eq(loop_least(lease, 100002) - loop_least(lease, 2), 100000);
    user_access_set(true);
}

SYSTEM_TEST(direct, counters_are_free_at_release_though_a_fork_has_the_descriptors)
{
    need_direct_reads();
    user_access_set(true);
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = direct_new(conn, distinct_events(0, COUNTERS), PMUC_BY_REGISTER, "");
    const pid_t child = process_fork();

    if (!child)
        pause();
    assert_returns(client_ask(conn, .events = distinct_events(20, 1), .mode = PMUC_PINNED,
                              .scope = PMUC_SYSTEM),
                   -EBUSY);
    assert_ok(pmuc_release(lease));
    lease =
        client_reserve(conn, .events = distinct_events(COUNTERS, COUNTERS), .mode = PMUC_PINNED);
    loop_run(1000);
    assert_status(client_read(lease, COUNTERS - 1), PMUC_EXACT);
    process_kill(child);
}

SYSTEM_TEST(direct, outsider_that_takes_its_counter_makes_it_partial)
{
    need_direct_reads();
    user_access_set(true);
    broker_start();

    struct pmuc_lease *lease = direct_new(client_connect(), "instructions:u", PMUC_BY_REGISTER, "");

    struct blocked_command outsider = outsider_start(COUNTERS);

    assert_status(client_read(lease, 0), PMUC_PARTIAL);
    blocked_command_finish(outsider, 0);
    client_read(lease, 0);
    cr_assert_eq(loop_least(lease, 100002) - loop_least(lease, 2), 100000);
}

static int count_where_opens_are_forbidden(void)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    struct pmuc_count count;
    const char *why;
    int result = pmuc_connect(NULL, &conn);

    if (!result)
        result = pmuc_reserve(conn, &PMUC_REQUEST(.events = "instructions:u", .flags = PMUC_DIRECT),
                              &lease);
    if (result)
        return result;
    if (pmuc_get_read_path(lease, &why) != PMUC_BY_BROKER || !strstr(why, "perf_event_paranoid"))
        return -EPROTO;
    loop_run(100000);
    result = pmuc_read(lease, &count, 1);
    return result || (count.status == PMUC_EXACT && count.value > 100000) ? result : -ERANGE;
}

SYSTEM_TEST(direct, where_the_kernel_forbids_the_open_it_says_so_and_the_broker_counts)
{
    need_direct_reads();
    broker_start();
    cr_assert_eq(process_call_as(CAROL, count_where_opens_are_forbidden), 0);
}

static void pages_touch(unsigned n)
{
    const size_t size = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, n * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(pages, n * size, MADV_NOHUGEPAGE);
    for (unsigned p = 0; p < n; p++)
        ((volatile char *)pages)[p * size] = 1;
    munmap(pages, n * size);
}

static void *read_elsewhere(void *lease)
{
    static struct pmuc_count count;

    pages_touch(500);
    return pmuc_read(lease, &count, 1) ? NULL : &count;
}

SYSTEM_TEST(direct, stops_starts_resets_and_counts_only_its_thread)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        direct_new(conn, "page-faults:u,task-clock", PMUC_BY_SYSTEM_CALL, "software");
    struct pmuc_count *seen;
    pthread_t thread;

    cr_assert_eq(pmuc_lease_rows(lease), 2);
    cr_assert_str_eq(client_read(lease, 1).unit, "msec");
    cr_assert_eq(client_leases(conn), 1);
    pages_touch(200);
    assert_ok(pmuc_stop(lease));

    const uint64_t stopped = client_read(lease, 0).value;
    cr_assert(stopped >= 200 && stopped < 400, "%" PRIu64, stopped);
    pages_touch(500);
    assert_exact(lease, 0, stopped);
    assert_ok(pmuc_reset(lease));
    assert_exact(lease, 0, 0);
    assert_ok(pmuc_start(lease));
    pages_touch(100);
    cr_assert_eq(pthread_create(&thread, NULL, read_elsewhere, lease), 0);
    cr_assert_eq(pthread_join(thread, (void **)&seen), 0);
    cr_assert(seen && seen->value >= 100 && seen->value < 500);
}

SYSTEM_TEST(direct, other_kinds_of_event_go_through_the_broker_and_other_targets_are_refused)
{
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();

    direct_new(conn, watchpoints(0, 1), PMUC_BY_BROKER, "only core and software events");
    assert_refused(client_ask(conn, .events = "cycles", .flags = PMUC_DIRECT, .scope = PMUC_SYSTEM),
                   -EINVAL, "only the calling thread");
    assert_refused(client_ask(conn, .events = "cyclez", .flags = PMUC_DIRECT), -ENOENT, "cyclez");
}

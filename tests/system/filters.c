/* SPDX-License-Identifier: MIT */
/* Tracepoint filters. The work is close(2) on descriptors that nothing else on the machine uses. */
#include "tests/support/restart.h"

#define CLOSE "syscalls:sys_enter_close"

enum {
    ONE_FD = 987001,
    OTHER_FD = 987002,
};

static void close_often(int fd, unsigned times)
{
    while (times--)
        close(fd);
}

RESTART_TEST(filters, each_lease_counts_only_what_its_own_filter_passes)
{
    need_tracepoints();

    struct pmuc_conn *conn = restart_broker_start("");
    struct pmuc_lease *all = client_reserve(conn, .events = CLOSE, .scope = PMUC_SYSTEM);
    struct pmuc_lease *one =
        client_reserve(conn, .events = CLOSE, .scope = PMUC_SYSTEM, .filters = "fd == 987001");
    struct pmuc_lease *other =
        client_reserve(conn, .events = CLOSE, .scope = PMUC_SYSTEM, .filters = "fd == 987002");
    struct pmuc_lease *own = client_reserve(conn, .events = "dummy,{" CLOSE "," CLOSE "}",
                                            .filters = "\nfd == 987002\nfd == 987001");
    struct pmuc_count count;

    close_often(ONE_FD, 3);
    restart_by(way);
    close_often(ONE_FD, 4);
    close_often(OTHER_FD, 50);
    assert_exact(one, 0, 7);
    assert_exact(other, 0, 50);
    assert_exact(own, 1, 50);
    assert_exact(own, 2, 7);
    assert_ok(pmuc_read(all, &count, 1));
    cr_assert_geq(count.value, 57);
}

SYSTEM_TEST(filters, stat_applies_a_filter_to_the_e_before_it)
{
    need_tracepoints();
    broker_start();

    const char *rows = process_run(0, "pmuctl stat -x, -e syscalls:sys_enter_write "
                                      "-e 'syscalls:sys_enter_writ?,syscalls:sys_enter_write:D' "
                                      "--filter 'fd == 1' --filter 'count == 3' "
                                      "sh -c 'echo a; echo bb; echo cc; echo ddd'")
                           .err;
    cr_assert_str_eq(report_field(rows, 0, 0), "4", "%s", rows);
    cr_assert_str_eq(report_field(rows, 1, 0), "2", "%s", rows);
    cr_assert_str_eq(report_field(rows, 2, 0), "2", "%s", rows);
}

static int reserve(struct pmuc_conn *conn, const char *events, const char *filters, pid_t pid)
{
    struct pmuc_lease *lease;

    return pmuc_reserve(conn,
                        &PMUC_REQUEST(.events = events, .filters = filters, .pid = pid,
                                      .scope = pid ? PMUC_PROCESS : PMUC_SYSTEM),
                        &lease);
}

SYSTEM_TEST(filters, a_bad_filter_refuses_the_request)
{
    need_tracepoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    assert_refused(reserve(conn, CLOSE, "nothing == 1", 0), -EINVAL, "refuses the filter");
    assert_refused(reserve(conn, "cs", "fd == 1", 0), -EINVAL, "not a tracepoint");
    assert_refused(reserve(conn, CLOSE, "fd == 1\nfd == 2", 0), -EINVAL, "more filters");
    assert_refused(reserve(conn, CLOSE, text("%4096s", "fd == 1"), 0), -EINVAL, "longer than 4095");
    assert_ok(reserve(conn, CLOSE, text("%4095s", "fd == 1"), 0));
}

SYSTEM_TEST(filters, a_filter_needs_the_right_to_see_what_it_tests)
{
    need_tracepoints();
    need_users();
    broker_start_with("[defaults]\nallow = tracepoints, system\n"
                      "[rule k]\nusers = 1001\nallow = kernel, any-task\n",
                      "");

    static const char open_event[] = "syscalls:sys_enter_openat", name[] = "filename == \"a\"";
    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
    const pid_t job = puppet_start_under(as_user(ALICE)).pid;

    assert_ok(reserve(alice, CLOSE, "fd == 1", job));
    assert_refused(reserve(alice, CLOSE, "fd == 1", 0), -EACCES, "'kernel'");
    assert_refused(reserve(alice, "sched:sched_switch", "next_pid == 1", job), -EACCES, "'kernel'");
    assert_refused(reserve(alice, open_event, name, job), -EACCES, "strings");
    assert_ok(reserve(bob, "sched:sched_switch", "next_pid == 1", 0));
    assert_refused(reserve(bob, open_event, name, job), -EACCES, "strings");
    assert_refused(reserve(bob, open_event, "filename.function == schedule", job), -EACCES,
                   "strings");
    assert_ok(reserve(client_connect(), open_event, name, job));
}

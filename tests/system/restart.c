/* SPDX-License-Identifier: MIT */
/* The broker's death and return. */
#include <poll.h>

#include "tests/support/harness.h"

SYSTEM_TEST(restart, killed_broker_leaves_every_counter_free)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();

    client_reserve(client_connect(), .events = watchpoints(0, 4), .mode = PMUC_PINNED,
                   .lifetime = PMUC_FAMILY, .pid = job.pid);
    cr_assert_eq(machine_free_watchpoints(job.pid), 0);
    broker_kill();
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
}

/* SIGPIPE has its default action here, so one would crash the test. */
SYSTEM_TEST(restart, clients_of_a_killed_broker_get_an_error)
{
    need_counting();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = client_reserve(conn, .events = "task-clock");
    struct pollfd ready = {.fd = pmuc_fd(conn), .events = POLLIN};
    struct pmuc_notice notice;
    struct pmuc_count count;

    broker_kill();
    cr_assert_eq(poll(&ready, 1, 30000), 1, "a client that waits for notices would hang");
    assert_returns(pmuc_read(lease, &count, 1), -ECONNRESET);
    assert_contains(pmuc_last_error(), "broker");
    assert_returns(pmuc_next_notice(conn, &notice), -ECONNRESET);
    assert_returns(pmuc_stop(lease), -ECONNRESET);
    assert_returns(client_ask(conn, .events = "task-clock"), -ECONNRESET);
    assert_returns(pmuc_release(lease), -ECONNRESET);
    assert_returns(pmuc_connect(NULL, &conn), -ECONNREFUSED);
}

SYSTEM_TEST(restart, stat_exits_125_when_the_broker_dies_under_it)
{
    need_counting();
    broker_start();

    struct process stat = process_start("pmuctl stat -e task-clock -- sh -c "
                                        "': >started; until [ -e over ]; do sleep 0.01; done'");

    WAIT_UNTIL(access("started", F_OK) == 0, "the command never started");
    broker_kill();
    process_run(0, "touch over");

    struct outcome outcome = process_finish(stat);

    cr_assert_eq(outcome.status, 125, "%d: %s", outcome.status, outcome.err);
    assert_contains(outcome.err, "broker");
}

SYSTEM_TEST(restart, new_broker_starts_over_a_stale_socket)
{
    broker_start();
    broker_kill();
    assert_ok(access(broker_socket(), F_OK));
    broker_start();
    cr_assert_eq(client_leases(client_connect()), 0);
}

SYSTEM_TEST(restart, second_broker_on_a_live_socket_refuses_to_start)
{
    broker_start();

    struct pmuc_conn *earlier = client_connect();
    struct outcome second =
        process_run(1, text("pmubrokerd --config broker.conf --socket %s", broker_socket()));

    assert_contains(second.err, broker_socket());
    cr_assert_eq(client_leases(earlier), 0);
    cr_assert_eq(client_leases(client_connect()), 0);
}

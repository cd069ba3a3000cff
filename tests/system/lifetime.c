/* SPDX-License-Identifier: MIT */
/* When a lease ends, and what is left of it. */
#include <sys/wait.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

static int ask_for_every_register(struct pmuc_conn *conn, pid_t pid)
{
    return client_ask(conn, .events = watchpoints(8, 4), .mode = PMUC_PINNED, .pid = pid);
}

/* Has a child take the lease and be killed, and gives the lease's id. */
static uint64_t lease_orphan(struct pmuc_request request)
{
    uint64_t id = 0;
    int report[2];

    assert_ok(pipe(report));

    pid_t owner = process_fork();

    if (owner == 0) {
        struct pmuc_conn *conn;
        struct pmuc_lease *lease;

        if (pmuc_connect(NULL, &conn) == 0 && pmuc_reserve(conn, &request, &lease) == 0)
            id = pmuc_lease_id(lease);
        if (write(report[1], &id, sizeof id) < 0)
            _exit(1);
        pause();
    }
    close(report[1]);
    cr_assert(read(report[0], &id, sizeof id) == sizeof id && id, "the owner got no lease");
    close(report[0]);
    process_kill(owner);
    return id;
}

SYSTEM_TEST(lifetime, family_outlives_its_owner_and_ends_with_a_double_forked_daemon)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    uint64_t id = lease_orphan(PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED,
                                            .lifetime = PMUC_FAMILY, .pid = job.pid));
    struct pmuc_lease *lease;

    assert_returns(ask_for_every_register(conn, job.pid), -EBUSY);
    puppet_do(job, "hit 0 1");
    puppet_do(job, "child-hit 0 20");

    struct puppet daemon = {.pid = (pid_t)puppet_do(job, "daemon"), .fd = job.fd};

    assert_ok(process_reap(job.pid));
    cr_assert_eq(client_leases(conn), 1);
    puppet_do(daemon, "hit 0 300");
    puppet_do(daemon, "child-hit 0 4000");
    puppet_finish(daemon);
    cr_assert_eq(client_leases(conn), 0);
    cr_assert_eq(client_pool(conn, "debug").free, 4);

    assert_ok(pmuc_adopt(conn, id, &lease));
    assert_exact(lease, 0, 4321);
    assert_exact(lease, 1, 0);
    assert_ok(pmuc_release(lease));
    assert_returns(pmuc_adopt(conn, id, &lease), -ENOENT);
}

SYSTEM_TEST(lifetime, running_family_lease_is_adopted_and_released)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    uint64_t id = lease_orphan(PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED,
                                            .lifetime = PMUC_FAMILY, .pid = job.pid));
    struct pmuc_lease *lease;

    puppet_do(job, "hit 2 5");
    assert_returns(pmuc_adopt(conn, id + 1, &lease), -ENOENT);
    assert_ok(pmuc_adopt(conn, id, &lease));
    cr_assert(pmuc_lease_id(lease) == id && pmuc_lease_rows(lease) == 4);
    puppet_do(job, "hit 2 5");
    assert_exact(lease, 2, 10);
    assert_ok(pmuc_release(lease));
    assert_ok(ask_for_every_register(conn, job.pid));
}

SYSTEM_TEST(lifetime, owner_lease_ends_with_its_owner_or_its_connection)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_request pins =
        PMUC_REQUEST(.events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid);
    struct pmuc_conn *brief;
    struct pmuc_lease *lease;

    assert_returns(pmuc_adopt(conn, lease_orphan(pins), &lease), -ENOENT);
    assert_ok(pmuc_connect(NULL, &brief));
    client_reserve_request(brief, &pins);
    pmuc_disconnect(brief);
    assert_ok(ask_for_every_register(conn, job.pid));
}

SYSTEM_TEST(lifetime, exited_children_are_in_the_total_exactly_once)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = watchpoints(0, 1),
                                              .mode = PMUC_PINNED, .pid = job.pid);

    for (uint64_t child = 1; child <= 20; child++) {
        puppet_do(job, "child-hit 0 7");
        assert_exact(lease, 0, 7 * child);
    }
    puppet_finish(job);
    assert_exact(lease, 0, 140);
}

SYSTEM_TEST(lifetime, targets_exit_frees_the_counters_and_keeps_the_counts)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid);

    puppet_do(job, "hit 1 42");
    cr_assert_eq(client_pool(conn, "debug").free, 0);
    puppet_finish(job);
    cr_assert_eq(client_pool(conn, "debug").free, 4);
    cr_assert_eq(client_leases(conn), 0);
    client_await(lease, conn, PMUC_ENDED);
    WAIT_UNTIL(broker_descriptors("[perf_event]") == 0, "an ended lease still has events open");
    assert_exact(lease, 1, 42);
    assert_returns(ask_for_every_register(conn, job.pid), -ESRCH);
}

static void time_limit_check(enum pmuc_lifetime lifetime)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();
    unsigned long asked_ms = clock_ms(CLOCK_MONOTONIC);
    struct pmuc_lease *lease =
        client_reserve(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid,
                       .lifetime = lifetime, .time_limit_ns = 100000000);

    client_await(lease, conn, PMUC_ENDED);
    cr_assert_geq(clock_ms(CLOCK_MONOTONIC) - asked_ms, 100, "it ended early");
    puppet_do(job, "hit 0 10");
    assert_exact(lease, 0, 0);
    assert_ok(ask_for_every_register(conn, job.pid));
}

SYSTEM_TEST(lifetime, time_limit_ends_an_owner_lease)
{
    time_limit_check(PMUC_OWNER);
}

SYSTEM_TEST(lifetime, time_limit_ends_a_family_lease)
{
    time_limit_check(PMUC_FAMILY);
}

/* A slow broker finds the request ready before the exit, and must still handle the exit first. */
SYSTEM_TEST(lifetime, targets_exit_is_seen_before_a_request_is_served)
{
    need_counting();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "cs", .pid = job.pid);
    const int fd = raw_connect_and_greet();

    cr_assert_geq(fd, 0);
    process_await_sleep(broker_pid());
    process_suspend(broker_pid());
    assert_ok(raw_send(fd, raw_with_handle(WIRE_REVOKE, pmuc_lease_id(lease)), -1, 0));
    puppet_finish(job);
    kill(broker_pid(), SIGCONT);
    assert_returns(raw_receive(fd), -ENOENT);
    close(fd);
}

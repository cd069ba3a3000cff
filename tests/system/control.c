/* SPDX-License-Identifier: MIT */
/* Start, stop and reset. */
#include "tests/support/harness.h"

static void start_stop_reset_check(enum pmuc_mode mode)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = watchpoints(0, 1),
                                              .mode = mode, .pid = job.pid, .flags = PMUC_STOPPED);

    puppet_do(job, "hit 0 1");
    assert_exact(lease, 0, 0);
    assert_ok(pmuc_start(lease));
    puppet_do(job, "hit 0 20");
    assert_ok(pmuc_stop(lease));
    puppet_do(job, "hit 0 300");
    puppet_do(job, "child-hit 0 300");
    assert_exact(lease, 0, 20);
    assert_ok(pmuc_start(lease));
    puppet_do(job, "hit 0 4000");
    assert_exact(lease, 0, 4020);
    assert_ok(pmuc_reset(lease));
    assert_exact(lease, 0, 0);
    puppet_do(job, "hit 0 5");
    assert_exact(lease, 0, 5);
}

SYSTEM_TEST(control, pinned_lease_starts_stops_and_resets)
{
    start_stop_reset_check(PMUC_PINNED);
}

SYSTEM_TEST(control, flexible_lease_starts_stops_and_resets)
{
    start_stop_reset_check(PMUC_FLEXIBLE);
}

SYSTEM_TEST(control, stopped_pin_keeps_its_counters)
{
    need_watchpoints();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_conn *conn = client_connect();

    assert_ok(pmuc_stop(
        client_reserve(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED, .pid = job.pid)));
    assert_returns(
        client_ask(conn, .events = watchpoints(4, 1), .mode = PMUC_PINNED, .pid = job.pid), -EBUSY);
}

/* The kernel's own reset keeps the counts of exited children, and both times. */
SYSTEM_TEST(control, reset_forgets_exited_children_and_spares_other_leases)
{
    need_counting();
    broker_start();

    struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = "task-clock", .pid = job.pid);
    struct pmuc_lease *other =
        client_reserve(client_connect(), .events = "task-clock", .pid = job.pid);

    puppet_do(job, "child-burn 50");
    cr_assert_gt(client_read(lease, 0).value, 40000000);
    assert_ok(pmuc_reset(lease));

    struct pmuc_count count = client_read(lease, 0);

    cr_assert_eq(count.status, PMUC_EXACT);
    cr_assert_lt(count.value, 20000000);
    cr_assert_lt(count.enabled_ns, 20000000);
    cr_assert_gt(client_read(other, 0).value, 40000000);
}

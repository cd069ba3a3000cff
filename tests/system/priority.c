/* SPDX-License-Identifier: MIT */
/* Preemption, the queue and revoke, among pins on the debug registers of one task. */
#include "tests/support/harness.h"

static struct pmuc_conn *conn;
static struct puppet job;

static void setup(void)
{
    need_watchpoints();
    broker_start();
    conn = client_connect();
    job = puppet_start();
}

#define PIN(first, count) .events = watchpoints(first, count), .mode = PMUC_PINNED, .pid = job.pid

/* Returns once the request is in the queue. */
static struct process queue_join(const char *label, unsigned count, const char *flags)
{
    struct process stat =
        process_start(text("pmuctl stat --pinned --wait --label %s -p %d -e %s %s", label, job.pid,
                           watchpoints(8, count), flags));

    client_await_state(conn, label, "queued");
    return stat;
}

SYSTEM_TEST(preemption, pin_is_told_and_resumes_unaided)
{
    setup();

    struct pmuc_lease *meek = client_reserve(conn, PIN(0, 3), .flags = PMUC_PREEMPTIBLE);

    puppet_do(job, "hit 0 100");

    struct pmuc_lease *bold = client_reserve(client_connect(), PIN(4, 2));

    client_await(meek, conn, PMUC_PREEMPTED);
    puppet_do(job, "hit 0 20");
    puppet_do(job, "hit 4 7");
    assert_exact(bold, 0, 7);
    assert_ok(pmuc_release(bold));
    client_await(meek, conn, PMUC_RESUMED);

    struct pmuc_count resumed = client_read(meek, 0);

    puppet_do(job, "hit 0 3");
    assert_status(client_read_since(meek, 0, &resumed), PMUC_EXACT);
    assert_status(client_read(meek, 0), PMUC_PARTIAL);
    cr_assert_eq(client_read(meek, 0).value, 103);
}

SYSTEM_TEST(preemption, task_pin_on_the_core_pmu_yields_and_resumes)
{
    need_guest();
    setup();

    struct pmuc_lease *meek =
        client_reserve(conn, .events = GENERAL_INSTRUCTIONS, .mode = PMUC_PINNED, .pid = job.pid,
                       .flags = PMUC_PREEMPTIBLE);

    puppet_do(job, "loop 10000000");

    struct pmuc_lease *bold = client_reserve(conn, .events = distinct_events(0, COUNTERS),
                                             .mode = PMUC_PINNED, .pid = job.pid);

    client_await(meek, conn, PMUC_PREEMPTED);
    puppet_do(job, "loop 10000000");
    assert_status(client_read(bold, COUNTERS - 1), PMUC_EXACT);
    assert_ok(pmuc_release(bold));
    client_await(meek, conn, PMUC_RESUMED);
    puppet_do(job, "loop 10000000");
    assert_status(client_read(meek, 0), PMUC_PARTIAL);
    assert_near(client_read(meek, 0).value, 20000000, 0.001);
}

SYSTEM_TEST(preemption, takes_a_higher_priority_or_an_equal_one_that_does_not_yield)
{
    setup();

    struct pmuc_lease *unyielding = client_reserve(conn, PIN(0, 4), .priority = -9);

    assert_returns(client_ask(conn, PIN(4, 1)), -EBUSY);
    assert_ok(pmuc_release(unyielding));
    client_reserve(conn, PIN(0, 4), .priority = -5, .flags = PMUC_PREEMPTIBLE);
    assert_returns(client_ask(conn, PIN(4, 1), .priority = -6), -EBUSY);
    assert_returns(client_ask(conn, PIN(4, 1), .priority = -5, .flags = PMUC_PREEMPTIBLE), -EBUSY);
    assert_ok(client_ask(conn, PIN(4, 1), .priority = -5));
    assert_ok(client_ask(conn, PIN(4, 1), .priority = -4, .flags = PMUC_PREEMPTIBLE));
}

SYSTEM_TEST(preemption, lowest_priority_yields_first_and_resumes_last)
{
    setup();
    client_reserve(conn, PIN(0, 2), .priority = -2, .flags = PMUC_PREEMPTIBLE, .label = "low");
    client_reserve(conn, PIN(2, 2), .priority = -1, .flags = PMUC_PREEMPTIBLE, .label = "high");

    struct pmuc_lease *first = client_reserve(conn, PIN(4, 2));

    assert_state(conn, "low", "preempted");
    assert_state(conn, "high", "active");
    client_reserve(conn, PIN(6, 2));
    assert_state(conn, "high", "preempted");
    assert_ok(pmuc_release(first));
    assert_state(conn, "low", "preempted");
    assert_state(conn, "high", "active");
}

SYSTEM_TEST(queue, serves_by_priority_and_then_by_age)
{
    setup();

    struct pmuc_lease *holder = client_reserve(conn, PIN(0, 4));
    struct process low = queue_join("low", 4, "--priority -1");
    struct process older = queue_join("older", 4, "");
    struct process newer = queue_join("newer", 4, "");

    assert_ok(pmuc_release(holder));
    assert_state(conn, "older", "active");
    assert_state(conn, "newer", "queued");
    process_kill(older.pid);
    assert_state(conn, "newer", "active");
    assert_state(conn, "low", "queued");
    process_kill(newer.pid);
    assert_state(conn, "low", "active");
    process_kill(low.pid);
}

SYSTEM_TEST(queue, large_request_is_not_starved_by_small_ones)
{
    setup();

    struct pmuc_lease *holder = client_reserve(conn, PIN(0, 1));
    struct process large = queue_join("large", 4, "--priority -1");

    assert_returns(client_ask(conn, PIN(1, 1), .priority = -1), -EBUSY);
    assert_contains(pmuc_last_error(), "is queued for 4");
    assert_ok(client_ask(conn, PIN(1, 1), .priority = 0));

    struct process small = queue_join("small", 1, "--priority -1");

    assert_ok(pmuc_release(holder));
    assert_state(conn, "large", "active");
    assert_state(conn, "small", "queued");
    process_kill(large.pid);
    assert_state(conn, "small", "active");
    process_kill(small.pid);
}

SYSTEM_TEST(queue, wait_gives_up_after_its_time_and_a_hopeless_one_at_once)
{
    setup();
    client_reserve(conn, PIN(0, 4));

    unsigned long start = clock_ms(CLOCK_MONOTONIC);
    struct outcome stat =
        process_run(125, text("pmuctl stat --pinned --wait=200ms -p %d -e %s -- touch started",
                              job.pid, watchpoints(8, 1)));

    cr_assert_geq(clock_ms(CLOCK_MONOTONIC) - start, 200);
    assert_contains(stat.err, "holds 4");
    cr_assert_neq(access("started", F_OK), 0);
    assert_returns(client_ask(conn, PIN(8, 5), .flags = PMUC_WAIT), -EBUSY);
    cr_assert_eq(client_leases(conn), 1);
}

SYSTEM_TEST(queue, request_that_leaves_frees_the_room_it_waited_for)
{
    setup();
    client_reserve(conn, PIN(0, 1));

    struct process large = queue_join("large", 4, "");
    struct process small = queue_join("small", 1, "");

    kill(large.pid, SIGINT);
    cr_assert_eq(process_finish(large).status, 125);
    assert_state(conn, "small", "active");
    process_kill(small.pid);
}

SYSTEM_TEST(revoke, tells_the_owner_keeps_its_counts_and_serves_the_queue)
{
    setup();

    struct pmuc_lease *pin = client_reserve(conn, PIN(0, 4));
    struct process next = queue_join("next", 4, "");
    const char *revoke = text("pmuctl revoke %" PRIu64, pmuc_lease_id(pin));

    puppet_do(job, "hit 0 100");
    process_run(0, revoke);
    assert_state(conn, "next", "active");
    client_await(pin, conn, PMUC_REVOKED);
    puppet_do(job, "hit 0 20");
    assert_status(client_read(pin, 0), PMUC_PARTIAL);
    cr_assert_eq(client_read(pin, 0).value, 100);
    assert_contains(process_run(125, revoke).err, "there is no lease");
    process_kill(next.pid);
}

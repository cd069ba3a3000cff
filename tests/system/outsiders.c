/* SPDX-License-Identifier: MIT */
/* Counters that a plain perf takes behind the broker's back. */
#include "tests/support/harness.h"

#define LOOP 20000000

/* `script` works between the FIFOs "before" and "after". The outsider runs only in between. */
static const json_t *count_beside_outsider(const char *flags, const char *script)
{
    need_guest();
    broker_start();
    fifo_make("before");
    fifo_make("after");

    struct process stat =
        process_start(text("pmuctl stat -j %s -e instructions:u -- sh -c '%s'", flags, script));
    int fifo = fifo_await("before");
    struct blocked_command outsider = outsider_start(COUNTERS);

    close(fifo);
    fifo = fifo_await("after");
    blocked_command_finish(outsider, 0);

    struct outcome outcome = blocked_command_finish((struct blocked_command){stat, fifo}, 0);
    const json_t *row = json_array_get(report_rows(outcome.err, 1), 0);

    cr_assert_lt(report_number(row, "raw"), LOOP, "the outsider took nothing: %s", outcome.err);
    cr_assert_lt(report_number(row, "pcnt-running"), 100, "%s", outcome.err);
    return row;
}

SYSTEM_TEST(outsiders, loss_in_a_forked_child_of_a_sleeping_target_is_partial)
{
    const char *script = text("(cat before; loop %d fork; cat after); true", LOOP);

    cr_assert_str_eq(report_string(count_beside_outsider("--pinned", script), "status"), "partial");
}

SYSTEM_TEST(outsiders, flexible_lease_that_was_pushed_out_is_not_exact)
{
    const char *script = text("cat before; loop %d; cat after; true", LOOP);

    cr_assert_str_neq(report_string(count_beside_outsider("", script), "status"), "exact");
}

SYSTEM_TEST(outsiders, lost_pin_is_reported_and_taken_back)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct puppet job = puppet_start();
    struct pmuc_lease *pin = client_reserve(conn, .events = "instructions:u", .mode = PMUC_PINNED,
                                            .pid = job.pid, .label = "pin");
    const char *work = text("loop %d", LOOP);

    puppet_do(job, work);
    assert_status(client_read(pin, 0), PMUC_EXACT);

    struct blocked_command outsider = outsider_start(COUNTERS);

    puppet_do(job, work);
    client_await(pin, conn, PMUC_LOST);
    assert_state(conn, "pin", "lost");
    assert_status(client_read(pin, 0), PMUC_PARTIAL);
    assert_near(client_read(pin, 0).value, LOOP, 0.001);

    blocked_command_finish(outsider, 0);
    client_await(pin, conn, PMUC_RESUMED);

    struct pmuc_count resumed = client_read(pin, 0);

    puppet_do(job, work);
    assert_status(client_read_since(pin, 0, &resumed), PMUC_EXACT);
    assert_status(client_read(pin, 0), PMUC_PARTIAL);
    assert_near(client_read(pin, 0).value, 2 * LOOP, 0.001);
}

static void refuse_until_outsider_leaves(enum pmuc_scope scope)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();

    cr_assert_eq(client_pool(conn, "core").capacity, COUNTERS);

    const unsigned watchdog = client_pool(conn, "core").outside;

    struct blocked_command outsider = outsider_start(COUNTERS - 2);

    assert_returns(
        client_ask(conn, .events = distinct_events(0, 3), .mode = PMUC_PINNED, .scope = scope),
        -EBUSY);
    assert_contains(pmuc_last_error(), text("outside the broker holds %u", COUNTERS - 2));
    assert_ok(
        client_ask(conn, .events = distinct_events(0, 2), .mode = PMUC_PINNED, .scope = scope));

    struct pmuc_pool_info pool = client_pool(conn, "core");

    cr_assert(pool.outside == watchdog + COUNTERS - 2 && pool.capacity == 2, "%u and %u",
              pool.outside, pool.capacity);
    assert_contains(pool.note, "outside the broker");
    blocked_command_finish(outsider, 0);

    struct pmuc_lease *pin = client_reserve(conn, .events = distinct_events(0, COUNTERS),
                                            .mode = PMUC_PINNED, .scope = scope);

    loop_run(LOOP);
    assert_status(client_read(pin, COUNTERS - 1), PMUC_EXACT);
}

SYSTEM_TEST(outsiders, task_pin_is_refused_until_the_outsider_leaves)
{
    refuse_until_outsider_leaves(PMUC_PROCESS);
}

SYSTEM_TEST(outsiders, cpu_wide_pin_is_refused_until_the_outsider_leaves)
{
    refuse_until_outsider_leaves(PMUC_SYSTEM);
}

SYSTEM_TEST(outsiders, queued_pin_is_granted_when_the_outsider_leaves)
{
    need_guest();
    broker_start();

    struct blocked_command outsider = outsider_start(COUNTERS);
    struct process stat =
        process_start("pmuctl stat --pinned --strict --wait --label pin -e instructions:u -- tiny");

    client_await_state(client_connect(), "pin", "queued");
    blocked_command_finish(outsider, 0);
    cr_assert_eq(process_finish(stat).status, 0);
}

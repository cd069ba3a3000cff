/* SPDX-License-Identifier: MIT */
/* pmuctl hold: counters kept empty for a tool that opens its own. */
#include "tests/support/harness.h"

#define HOLD "pmuctl hold --pmu breakpoint --label hold "

#define HELD (COUNTERS - 2)

static const char *perf_within_hold(void)
{
    return text("perf stat -x, -e " GENERAL_INSTRUCTIONS ",%s -- loop 50000000",
                distinct_events(40, HELD - 1));
}

static void assert_perf_ran_throughout(const char *output)
{
    for (unsigned line = 0; line < HELD; line++)
        cr_assert_str_eq(report_field(output, line, 4), "100.00", "%s", output);
    assert_near(strtod(report_field(output, 0, 0), NULL), 50000000, 0.01);
}

SYSTEM_TEST(hold, plain_perf_runs_throughout_while_monitors_count_on_the_rest)
{
    struct pmuc_lease *monitors[2];
    struct pmuc_count before[2];

    need_guest();
    broker_start();
    for (unsigned i = 0; i < 2; i++)
        monitors[i] = client_reserve(client_connect(), .events = distinct_events(4 * i, 4),
                                     .scope = PMUC_SYSTEM);
    cr_assert_str_neq(report_field(process_run(0, perf_within_hold()).err, 0, 4), "100.00");

    fifo_make("before");
    fifo_make("after");

    struct process hold = process_start(
        text("pmuctl hold -n %u -- sh -c 'cat before; %s; cat after'", HELD, perf_within_hold()));
    int fifo = fifo_await("before");

    for (unsigned i = 0; i < 2; i++)
        before[i] = client_read(monitors[i], 0);
    close(fifo);
    fifo = fifo_await("after");
    /* Eight events on two counters are due a quarter of the time each. */
    for (unsigned i = 0; i < 2; i++) {
        struct pmuc_count during = client_read_since(monitors[i], 0, &before[i]);

        assert_status(during, PMUC_SCALED);
        cr_assert_gt(during.running_ns, during.enabled_ns / 8);
    }
    assert_perf_ran_throughout(blocked_command_finish((struct blocked_command){hold, fifo}, 0).err);
}

SYSTEM_TEST(hold, preemptible_monitor_yields_to_a_detached_hold_and_resumes)
{
    need_guest();
    broker_start();
    fifo_make("prolog");

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *monitor =
        client_reserve(conn, .events = text(GENERAL_INSTRUCTIONS ",%s", distinct_events(0, 3)),
                       .scope = PMUC_SYSTEM, .mode = PMUC_PINNED, .flags = PMUC_PREEMPTIBLE);
    struct process job = process_start(text("sh -c 'cat prolog; %s'", perf_within_hold()));
    int fifo = fifo_await("prolog");

    process_run(0, text("pmuctl hold -n %u -p %d --detach", HELD, job.pid));
    client_await(monitor, conn, PMUC_PREEMPTED);
    assert_perf_ran_throughout(blocked_command_finish((struct blocked_command){job, fifo}, 0).err);
    client_await(monitor, conn, PMUC_RESUMED);

    struct pmuc_count resumed = client_read(monitor, 0);

    assert_status(resumed, PMUC_PARTIAL);
    loop_run(10000000);
    assert_status(client_read_since(monitor, 0, &resumed), PMUC_EXACT);
    assert_near(client_read_since(monitor, 0, &resumed).value, 10000000, 0.02);
}

static struct pmuc_conn *watchpoint_broker_start(void)
{
    need_watchpoints();
    broker_start();
    return client_connect();
}

SYSTEM_TEST(hold, registers_are_empty_by_the_grant)
{
    struct pmuc_conn *conn = watchpoint_broker_start();
    struct puppet job = puppet_start();

    client_reserve(conn, .events = watchpoints(0, 4), .pid = job.pid);
    cr_assert_eq(machine_free_watchpoints(job.pid), 0);

    struct blocked_command hold = blocked_command_start(text(HOLD "-n 3 -p %d", job.pid));

    cr_assert_geq(machine_free_watchpoints(job.pid), 3);
    blocked_command_finish(hold, 0);
    assert_state(conn, "hold", "absent");
}

SYSTEM_TEST(hold, exits_as_its_command_does_and_starts_none_that_is_refused)
{
    struct pmuc_conn *conn = watchpoint_broker_start();

    cr_assert_str_empty(process_run(43, HOLD "-n all -- sh -c 'exit 43'").err);
    process_run(128 + SIGKILL, HOLD "-n 1 -- sh -c 'kill -KILL $$'");
    process_run(127, HOLD "-n 1 -- no-such-command");
    assert_contains(process_run(125, HOLD "-n 5 -- touch started").err, "5 wanted");
    assert_contains(process_run(125, "pmuctl hold -n 1 --pmu absent -- touch started").err,
                    "absent");
    cr_assert_neq(access("started", F_OK), 0);
    cr_assert_eq(client_leases(conn), 0);
}

SYSTEM_TEST(hold, outlasts_its_command_until_the_last_descendant_exits)
{
    struct pmuc_conn *conn = watchpoint_broker_start();

    fifo_make("gate");

    struct outcome hold = process_run(0, HOLD "-n 2 -- sh -c 'cat gate & echo $!'");
    int fifo = fifo_await("gate");

    assert_state(conn, "hold", "active");
    close(fifo);
    process_reap((pid_t)strtol(hold.out, NULL, 10));
    assert_state(conn, "hold", "absent");
}

SYSTEM_TEST(hold, on_cpus_lasts_while_the_command_runs)
{
    need_cpu_scope();

    struct pmuc_conn *conn = watchpoint_broker_start();
    struct blocked_command hold = blocked_command_start(HOLD "-n all -a");

    assert_returns(client_ask(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED), -EBUSY);
    blocked_command_finish(hold, 0);
    assert_ok(client_ask(conn, .events = watchpoints(0, 4), .mode = PMUC_PINNED));
}

SYSTEM_TEST(hold, detached_on_cpus_ends_by_revoke_or_time_limit)
{
    need_cpu_scope();

    struct pmuc_conn *conn = watchpoint_broker_start();
    const char *id = process_run(0, HOLD "-n 1 -a --detach").out;

    cr_assert_str_eq(id, text("%lu\n", strtoul(id, NULL, 10)));
    assert_state(conn, "hold", "active");
    process_run(0, text("pmuctl revoke %s", id));
    assert_state(conn, "hold", "absent");
    process_run(0, HOLD "-n 1 -a --detach --time-limit 50ms");
    client_await_state(conn, "hold", "absent");
}

SYSTEM_TEST(hold, detached_ends_with_its_command_or_if_its_id_cannot_be_printed)
{
    struct pmuc_conn *conn = watchpoint_broker_start();

    process_run(125, text(HOLD "-n 1 -p %d --detach >/dev/full", getpid()));
    assert_state(conn, "hold", "absent");
    fifo_make("gate");
    process_run(0, HOLD "-n 1 --detach -- cat gate");

    int fifo = fifo_await("gate");

    assert_state(conn, "hold", "active");
    close(fifo);
    client_await_state(conn, "hold", "absent");
}

SYSTEM_TEST(hold, without_a_command_ends_on_a_signal_or_with_its_target)
{
    struct pmuc_conn *conn = watchpoint_broker_start();
    struct puppet job = puppet_start();
    struct process hold = process_start(text(HOLD "-n 1 --family -p %d", job.pid));

    client_await_state(conn, "hold", "active");
    kill(hold.pid, SIGTERM);
    cr_assert_eq(process_finish(hold).status, 0);
    assert_state(conn, "hold", "absent");

    hold = process_start(text(HOLD "-n 1 -p %d", job.pid));
    client_await_state(conn, "hold", "active");
    puppet_finish(job);
    cr_assert_eq(process_finish(hold).status, 0);
}

SYSTEM_TEST(hold, command_is_told_of_a_time_limit_and_outlives_the_broker)
{
    watchpoint_broker_start();

    struct blocked_command hold = blocked_command_start(HOLD "-n 1 --time-limit 1ms");

    WAIT_UNTIL(strstr(text_of_file(hold.process.err_path), "time is up"), "the end was silent");
    broker_stop();
    blocked_command_finish(hold, 125);
}

SYSTEM_TEST(hold, bad_usage_names_the_cause)
{
    static const char *const cases[][2] = {
        {"hold true", "-n N or -n all"},
        {"hold -n 0 true", "not '0'"},
        {"hold -n -1 true", "not '-1'"},
        {"hold -n 4294967295 true", "not '4294967295'"},
        {"hold -n 1 -a -p 1", "cannot be combined with -p"},
        {"hold -n 1 -a --family", "follows a task"},
        {"hold -n 1 -a --detach true", "would not end with the command"},
        {"stat --family -a true", "follows a task"},
        {"revoke", "one lease id"},
        {"revoke 1x", "'1x' is not a lease id"},
        {"reload now", "takes no argument"},
        {"status all", "'pmuctl status' takes no argument, but was given 'all'"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_contains(process_run(125, text("pmuctl %s", cases[i][0])).err, cases[i][1]);
}

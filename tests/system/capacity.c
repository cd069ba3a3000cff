/* SPDX-License-Identifier: MIT */
/* What there is to grant, what the configuration keeps back, and what a refusal says. */
#include <glob.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

#define CPU_PIN(list) .events = (list), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM

SYSTEM_TEST(capacity, refusal_names_the_holder_and_disturbs_nothing)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *agent =
        client_reserve(client_connect(), CPU_PIN(distinct_events(0, COUNTERS - 2)));
    int descriptors = broker_descriptors("[perf_event]");

    assert_returns(client_ask(conn, CPU_PIN(distinct_events(10, 3))), -EBUSY);
    assert_contains(pmuc_last_error(), "on CPU 0: 3 wanted, 2 free of");
    assert_contains(pmuc_last_error(), text("(pid %d, ", getpid()));
    assert_contains(pmuc_last_error(), text("holds %u", COUNTERS - 2));
    /* A worker thread may still be closing the broker's warm-up event. */
    WAIT_UNTIL(broker_descriptors("[perf_event]") <= descriptors,
               "the refused request left events open");

    /* A full core PMU does not block other pools, or events that need no counter. */
    client_reserve(conn, CPU_PIN(distinct_events(10, 2)));
    assert_ok(client_ask(conn, CPU_PIN(text("cpu-clock,%s", watchpoints(0, 4)))));
    assert_status(client_read(agent, COUNTERS - 3), PMUC_EXACT);
}

SYSTEM_TEST(capacity, status_says_who_has_the_counters)
{
    need_watchpoints();
    broker_start();

    struct blocked_command holder =
        blocked_command_start(text("pmuctl stat --pinned -e %s", watchpoints(0, 3)));
    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);
    const json_t *lease = json_array_get(json_object_get(status, "leases"), 0);

    cr_assert_eq(report_number(lease, "uid"), getuid());
    cr_assert_eq(report_number(lease, "pid"), holder.process.pid);
    cr_assert_str_eq(report_string(lease, "command"), "pmuctl");
    cr_assert_str_eq(report_string(lease, "events"), watchpoints(0, 3));
    cr_assert_str_eq(report_string(lease, "cpus"), client_pool(client_connect(), "debug").cpus);
    cr_assert_eq(report_number(lease, "counters"), 3);
    cr_assert_gt(report_number(lease, "age_ns"), 0);
    blocked_command_finish(holder, 0);
}

static const char *expected_words;

/* Returns 0 if some step of counting CPUs fails with that message. */
static int fail_to_count_cpus(void)
{
    struct pmuc_conn *conn;

    if (pmuc_connect(NULL, &conn) == 0 && client_ask(conn, CPU_PIN("cpu-clock")) == 0)
        return -EEXIST;
    if (strstr(pmuc_last_error(), expected_words))
        return 0;
    dprintf(STDERR_FILENO, "%s\n", pmuc_last_error());
    return -EBADMSG;
}

SYSTEM_TEST(capacity, no_broker_a_closed_socket_and_policy_each_have_their_own_message)
{
    need_root();
    expected_words = "no broker";
    assert_ok(process_call_as(65534, fail_to_count_cpus));
    broker_start();
    expected_words = "may not count whole CPUs";
    assert_ok(process_call_as(65534, fail_to_count_cpus));
    cr_assert_eq(chmod(broker_socket(), 0600), 0);
    expected_words = "permission denied on the broker's socket";
    assert_ok(process_call_as(65534, fail_to_count_cpus));
}

SYSTEM_TEST(capacity, group_that_pins_crowd_out_is_told_while_single_events_take_turns)
{
    need_guest();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *group =
        client_reserve(conn, .events = text("{%s}", distinct_events(10, 2)), .scope = PMUC_SYSTEM);
    struct pmuc_lease *pin = client_reserve(conn, CPU_PIN(distinct_events(0, COUNTERS - 1)));

    client_await(group, conn, PMUC_STARVED);

    struct pmuc_count starved = client_read(group, 0);
    struct pmuc_lease *singles[] = {
        client_reserve(conn, .events = distinct_events(20, 1), .scope = PMUC_SYSTEM),
        client_reserve(conn, .events = distinct_events(21, 1), .scope = PMUC_SYSTEM),
    };

    loop_run(200000000);
    for (size_t i = 0; i < 2; i++) {
        struct pmuc_count count = client_read(singles[i], 0);

        assert_near(count.running_ns, (double)count.enabled_ns / 2, 0.2);
    }
    assert_status(client_read_since(group, 0, &starved), PMUC_NOT_COUNTED);
    assert_ok(pmuc_release(pin));
    client_await(group, conn, PMUC_RESUMED);
}

SYSTEM_TEST(capacity, flexible_reserve_is_kept_from_pins_and_holds)
{
    need_guest();
    broker_start_with("[pool core]\nflexible_reserve = 2\n", "");

    struct pmuc_conn *conn = client_connect();

    assert_returns(client_ask(conn, CPU_PIN(distinct_events(0, COUNTERS - 1))), -EBUSY);
    assert_contains(pmuc_last_error(), "keeps 2 for flexible leases");
    assert_returns(client_ask(conn, .mode = PMUC_HOLD, .hold_counters = COUNTERS - 1), -EBUSY);
    assert_ok(client_ask(conn, .mode = PMUC_HOLD, .hold_counters = PMUC_HOLD_ALL));
    client_reserve(conn, CPU_PIN(distinct_events(0, COUNTERS - 2)));

    struct pmuc_lease *group =
        client_reserve(conn, .events = text("{%s}", distinct_events(10, 2)), .scope = PMUC_SYSTEM);

    loop_run(10000000);
    assert_status(client_read(group, 1), PMUC_EXACT);
}

SYSTEM_TEST(capacity, headroom_stays_empty_under_flexible_load)
{
    need_guest();
    broker_start_with("[pool core]\nheadroom = 2\n", "");
    client_reserve(client_connect(), .events = distinct_events(0, COUNTERS + 2),
                   .scope = PMUC_SYSTEM);

    struct outcome perf =
        process_run(0, text("perf stat -x, -e %s -- loop 20000000", distinct_events(40, 2)));

    for (unsigned line = 0; line < 2; line++)
        cr_assert_str_eq(report_field(perf.err, line, 4), "100.00", "%s", perf.err);
}

SYSTEM_TEST(capacity, reload_applies_a_good_file_and_survives_a_bad_one)
{
    need_root();
    need_watchpoints();
    broker_start();

    struct pmuc_conn *conn = client_connect();

    cr_assert_eq(client_pool(conn, "debug").capacity, 4);
    process_run(0, "printf '[pool breakpoint]\\nheadroom = 1\\n' >broker.conf");
    process_run(0, "pmuctl reload");
    cr_assert_eq(client_pool(conn, "debug").capacity, 3);
    process_run(0, "printf '[pool breakpoint]\\nheadroom = lots\\n' >broker.conf");
    assert_contains(process_run(125, "pmuctl reload").err, "broker.conf:2");
    cr_assert_eq(client_pool(conn, "debug").capacity, 3);
}

/* In sysfs a core PMU is called "cpu", or has a list called "cpus". */
static bool machine_has_core_pmu(void)
{
    glob_t found;
    bool has = glob("/sys/bus/event_source/devices/{cpu,*/cpus}", GLOB_BRACE, NULL, &found) == 0;

    globfree(&found);
    return has;
}

SYSTEM_TEST(capacity, machine_without_a_pmu_says_so_and_counts_the_rest)
{
    need_counting();
    if (machine_has_core_pmu())
        harness_skip("needs a machine with no core PMU");
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = "task-clock,cycles");

    loop_run(100000);
    assert_status(client_read(lease, 0), PMUC_EXACT);
    cr_assert_gt(client_read(lease, 0).value, 0);
    assert_status(client_read(lease, 1), PMUC_NOT_SUPPORTED);
    assert_contains(client_read(lease, 1).note, "no hardware PMU");
    assert_contains(process_run(125, "pmuctl hold -n 1 -- true").err, "PMU");
    cr_assert_null(strstr(process_run(0, "pmuctl status --json").out, "\"core\""));

    /* Only a lease that can count nothing has no share. */
    assert_contains(process_run(0, "pmuctl status --json").out, "\"share\": 1.0,");
    assert_contains(process_run(0, "pmuctl stat -e cycles -- pmuctl status --json").out,
                    "\"share\": 0.0,");
}

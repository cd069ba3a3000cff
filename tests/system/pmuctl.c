/* SPDX-License-Identifier: MIT */
/* What scripts rely on in `pmuctl stat` and `pmuctl status`. */
#include "tests/support/harness.h"

SYSTEM_TEST(pmuctl, stat_exits_as_its_command_did)
{
    need_counting();
    broker_start();
    process_run(0, "pmuctl stat -e task-clock -- true");
    process_run(43, "pmuctl stat -e task-clock -- sh -c 'exit 43'");
    process_run(139, "pmuctl stat -e task-clock -- sh -c 'ulimit -c 0; kill -SEGV $$'");
    process_run(126, "pmuctl stat -e task-clock -- ./broker.conf");
    assert_contains(process_run(127, "pmuctl stat -e task-clock -- ./absent").err, "absent");
}

SYSTEM_TEST(pmuctl, stat_does_not_start_a_refused_command)
{
    need_watchpoints();
    broker_start();
    process_run(125, text("pmuctl stat --pinned -e %s -- touch started", watchpoints(0, 5)));
    assert_contains(process_run(125, "pmuctl stat -e no-such-event -- touch started").err,
                    "no-such-event");
    cr_assert_neq(access("started", F_OK), 0);
}

SYSTEM_TEST(pmuctl, named_socket_that_does_not_answer_is_an_error)
{
    assert_contains(process_run(125, "pmuctl stat -e task-clock -- touch started").err,
                    broker_socket());
    assert_contains(process_run(125, "pmuctl --socket other stat -- touch started").err, "other");
    cr_assert_neq(access("started", F_OK), 0);
}

SYSTEM_TEST(pmuctl, stat_x_prints_perfs_fields)
{
    need_watchpoints();
    broker_start();

    struct outcome stat =
        process_run(0, text("pmuctl stat -x, -e %s,task-clock -- hitter 1 20", watchpoints(0, 1)));

    cr_assert_str_eq(text("%s\n", report_field(stat.err, 0, 0)), stat.out);
    cr_assert_str_eq(report_field(stat.err, 0, 1), "");
    assert_contains(report_field(stat.err, 0, 2), watchpoints(0, 1));
    cr_assert_gt(strtod(report_field(stat.err, 0, 3), NULL), 0);
    cr_assert_str_eq(report_field(stat.err, 0, 4), "100.00");
    cr_assert_gt(strtod(report_field(stat.err, 1, 0), NULL), 1);
    cr_assert_str_eq(report_field(stat.err, 1, 1), "msec");
    assert_contains(report_field(stat.err, 1, 2), "task-clock");
}

SYSTEM_TEST(pmuctl, stat_j_adds_status_and_raw_and_goes_to_o)
{
    need_watchpoints();
    broker_start();

    struct outcome stat =
        process_run(0, text("pmuctl stat -j -o rows -e %s -- hitter 1 20", watchpoints(0, 1)));
    const json_t *row = json_array_get(report_rows(text_of_file("rows"), 1), 0);

    cr_assert_str_empty(stat.err);
    assert_contains(report_string(row, "event"), watchpoints(0, 1));
    cr_assert_str_eq(report_string(row, "status"), "exact");
    cr_assert_str_eq(report_string(row, "unit"), "");
    cr_assert(json_is_number(json_object_get(row, "raw")));
    cr_assert_eq(report_number(row, "raw"), strtod(stat.out, NULL));
    cr_assert_eq(report_number(row, "counter-value"), strtod(stat.out, NULL));
    cr_assert_gt(report_number(row, "event-runtime"), 0);
    cr_assert_eq(report_number(row, "pcnt-running"), 100);
    cr_assert_null(json_object_get(row, "broker"));
}

SYSTEM_TEST(pmuctl, unsupported_event_gets_a_row_and_fails_only_strict)
{
    /* No kernel has a software event with this number. */
    const char *events = "software/config=0x999/,task-clock";

    need_counting();
    broker_start();

    const json_t *rows =
        report_rows(process_run(0, text("pmuctl stat -j -e %s -- true", events)).err, 2);

    cr_assert_str_eq(report_string(json_array_get(rows, 0), "status"), "not-supported");
    cr_assert_str_eq(report_string(json_array_get(rows, 1), "status"), "exact");
    process_run(125, text("pmuctl stat --strict -e %s -- true", events));
    process_run(0, "pmuctl stat --strict -e task-clock -- true");
}

SYSTEM_TEST(pmuctl, modifier_d_pins_its_group_alone)
{
    need_watchpoints();
    broker_start();

    struct outcome stat =
        process_run(0, text("pmuctl stat -j -e '%s,{%s}:D,%s' -- hitter 7 500", watchpoints(0, 3),
                            watchpoints(3, 1), watchpoints(4, 3)));
    const json_t *rows = report_rows(stat.err, 7);

    for (unsigned slot = 0; slot < 7; slot++) {
        const json_t *row = json_array_get(rows, slot);

        assert_contains(report_string(row, "event"), watchpoints(slot, 1));
        cr_assert_str_eq(report_string(row, "status"), slot == 3 ? "exact" : "scaled", "%s",
                         stat.err);
    }
    cr_assert_eq(report_number(json_array_get(rows, 3), "raw"), strtod(stat.out, NULL));

    /* The command runs only once both of its leases are granted. */
    process_run(125, text("pmuctl stat -e 'task-clock,{%s}:D,{%s}:D' -- touch started",
                          watchpoints(0, 3), watchpoints(3, 2)));
    cr_assert_neq(access("started", F_OK), 0);
    cr_assert_eq(client_leases(client_connect()), 0);
}

SYSTEM_TEST(pmuctl, stat_starts_a_private_broker_and_says_so)
{
    need_watchpoints();
    if (access("/run/pmubroker", F_OK) == 0)
        harness_skip("a broker is installed here, so stat starts no private one");
    unsetenv("PMUBROKER_SOCKET");

    struct outcome stat =
        process_run(0, text("pmuctl stat -j -e %s -- hitter 1 20", watchpoints(0, 1)));
    const json_t *row = json_array_get(report_rows(stat.err, 1), 0);

    cr_assert_str_eq(report_string(row, "broker"), "private");
    cr_assert_eq(report_number(row, "counter-value"), strtod(stat.out, NULL));
    assert_contains(process_run(0, "pmuctl stat -e task-clock -- true").err, "private");
}

SYSTEM_TEST(pmuctl, status_lists_pools_and_live_leases)
{
    need_watchpoints();
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .events = watchpoints(0, 1),
                                              .mode = PMUC_PINNED, .pid = puppet_start().pid);
    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);
    const json_t *leases = json_object_get(status, "leases");
    const json_t *entry = json_array_get(leases, 0);

    cr_assert_gt(json_array_size(json_object_get(status, "pools")), 0);
    cr_assert_eq(json_array_size(leases), 1);
    cr_assert_eq(report_number(entry, "id"), (double)pmuc_lease_id(lease));
    cr_assert_eq(report_number(entry, "uid"), getuid());
    cr_assert_eq(report_number(entry, "pid"), getpid());
    cr_assert_str_eq(report_string(entry, "mode"), "pinned");
    cr_assert_not_null(json_object_get(entry, "events"));
    assert_contains(process_run(0, "pmuctl status").out, watchpoints(0, 1));

    assert_ok(pmuc_release(lease));
    leases = json_object_get(report_document(process_run(0, "pmuctl status --json").out), "leases");
    cr_assert(json_is_array(leases) && json_array_size(leases) == 0);
}

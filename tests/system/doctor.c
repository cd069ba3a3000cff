/* SPDX-License-Identifier: MIT */
/* pmuctl doctor. Other processes on the machine may earn warnings, so few tests expect 0. */
#include <glob.h>

#include "tests/support/harness.h"

/* Also checks that the exit status is that of the worst finding. */
static const json_t *doctor_run(const char *wrapper)
{
    struct outcome outcome =
        process_finish(process_start(text("%s pmuctl doctor --json", wrapper)));
    const int status = strstr(outcome.out, "\"level\": \"fault\"")     ? 2
                       : strstr(outcome.out, "\"level\": \"warning\"") ? 1
                                                                       : 0;

    cr_assert_eq(outcome.status, status, "%s%s", outcome.out, outcome.err);
    return report_document(outcome.out);
}

static void assert_verdict(const json_t *report, const char *verdict, const char *route)
{
    cr_assert_str_eq(report_string(report, "pmu"), verdict);
    cr_assert_str_eq(report_string(report, "route"), route);
}

static const json_t *process_in(const json_t *report, pid_t pid)
{
    const json_t *processes = json_object_get(report, "processes");

    for (size_t i = 0; i < json_array_size(processes); i++)
        if (report_number(json_array_get(processes, i), "pid") == pid)
            return json_array_get(processes, i);
    return NULL;
}

SYSTEM_TEST(doctor, an_absent_pmu_is_a_fault_whatever_a_simulator_says)
{
    glob_t found = {0};
    const int result = glob("/sys/bus/event_source/devices/{cpu,*/cpus}", GLOB_BRACE, NULL, &found);

    globfree(&found);
    if (result != GLOB_NOMATCH)
        harness_skip("needs a machine with no core PMU");

    const char *output = process_run(2, "pmuctl doctor").out;
    assert_contains(output, "absent: no hardware PMU");
    assert_contains(output, "-> Start pmubrokerd");

    broker_start_with("", "--simulate amd-zen");
    const json_t *report = doctor_run("confine -s");
    assert_verdict(report, "absent", "sysfs");
    cr_assert(json_is_true(json_object_get(report, "broker")));
}

SYSTEM_TEST(doctor, names_an_outsider_and_not_the_broker)
{
    need_counting();
    need_perf();
    broker_start();
    client_reserve(client_connect(), .events = "task-clock:u");
    cr_assert_gt(broker_descriptors("[perf_event]"), 0);

    struct blocked_command perf = blocked_command_start("perf stat -e task-clock:u,page-faults:u");
    const json_t *report = doctor_run("");
    const json_t *outsider = process_in(report, perf.process.pid);

    cr_assert(outsider);
    assert_contains(report_string(outsider, "command"), "perf");
    cr_assert_eq(report_number(outsider, "events"), 2);
    cr_assert_eq(report_number(outsider, "uid"), getuid());
    cr_assert_eq(report_number(outsider, "hold"), 0);
    cr_assert_null(process_in(report, broker_pid()));
    cr_assert_null(process_in(report, broker_keeper()));
    blocked_command_finish(perf, 0);
}

SYSTEM_TEST(doctor, marks_a_tool_under_a_hold)
{
    need_watchpoints();
    need_perf();
    broker_start();

    struct blocked_command perf = blocked_command_start("perf stat -e task-clock:u");
    struct pmuc_lease *hold =
        client_reserve(client_connect(), .mode = PMUC_HOLD, .hold_pmu = "breakpoint",
                       .hold_counters = 1, .pid = perf.process.pid);
    const json_t *tool = process_in(doctor_run(""), perf.process.pid);

    cr_assert(tool);
    cr_assert_eq(report_number(tool, "hold"), pmuc_lease_id(hold));
    blocked_command_finish(perf, 0);
}

SYSTEM_TEST(doctor, says_what_a_user_cannot_see)
{
    need_users();
    cr_assert_gt(report_number(doctor_run(as_user(ALICE)), "unseen"), 0);
    assert_contains(process_finish(process_start(text("%s pmuctl doctor", as_user(ALICE)))).out,
                    "Run doctor as root");
}

SYSTEM_TEST(doctor, a_healthy_pmu_is_working_or_busy_by_either_route)
{
    need_guest();
    assert_verdict(doctor_run(""), "working", "direct");
    assert_verdict(doctor_run(as_user(ALICE)), "unknown", "sysfs");
    broker_start();
    assert_contains(process_run(0, "pmuctl doctor").out, "working: a loop of 4000000");
    assert_verdict(doctor_run(as_user(ALICE)), "working", "broker");

    struct blocked_command perf = outsider_start(COUNTERS);
    const json_t *report = doctor_run("");

    assert_verdict(report, "busy", "direct");
    cr_assert(process_in(report, perf.process.pid));
    assert_verdict(doctor_run(as_user(ALICE)), "busy", "broker");
    blocked_command_finish(perf, 0);
}

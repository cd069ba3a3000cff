/* SPDX-License-Identifier: MIT */
/* pmuctl's flags for cgroups. Most run by one method: the guest is slow to load a BPF program. */
#include "tests/support/harness.h"

static void assert_row(const json_t *rows, size_t index, const char *cgroup, double value)
{
    const json_t *row = json_array_get(rows, index);

    cr_assert_str_eq(report_string(row, "cgroup"), cgroup_path(cgroup));
    cr_assert_str_eq(report_string(row, "status"), "exact");
    cr_assert_eq(report_number(row, "counter-value"), value, "%s has %f", cgroup,
                 report_number(row, "counter-value"));
}

/* The first lease in `status --json`. */
static const json_t *status_lease(void)
{
    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);

    return json_array_get(json_object_get(status, "leases"), 0);
}

static void cgroups_await(double count)
{
    WAIT_UNTIL(report_number(status_lease(), "cgroups") == count, "never %.0f cgroups", count);
}

CGROUP_TEST(cgroups_pmuctl, names_pair_up_with_events)
{
    cgroup_start_broker(method, "");

    const struct blocked_command stat = blocked_command_start(
        text("pmuctl stat -j --pinned -e " FAULTS "," FAULTS "," FAULTS " -G %s,,%s",
             cgroup_make("a"), cgroup_make("b")));
    const json_t *lease = status_lease();

    cr_assert_str_eq(report_string(lease, "scope"), "cgroup");
    cr_assert_str_eq(report_string(lease, "cgroup"), text("/%s", cgroup_path("a")));
    cr_assert_str_eq(report_string(lease, "cgroup_method"), method);
    assert_contains(process_run(0, "pmuctl status").out,
                    text("cgroup /%s via %s", cgroup_path("b"), method));
    cgroup_task_run_once("a", 10);
    cgroup_task_run_once("b", 200);

    const json_t *rows = report_rows(blocked_command_finish(stat, 0).err, 3);

    assert_row(rows, 0, "a", 10);
    cr_assert_str_eq(report_string(json_array_get(rows, 1), "cgroup"), "");
    cr_assert_gt(report_number(json_array_get(rows, 1), "counter-value"), 210);
    assert_row(rows, 2, "b", 200);
}

SYSTEM_TEST(cgroups_pmuctl, without_a_command_stat_ends_with_the_cgroup)
{
    cgroup_start_broker("kernel", "");

    const char *path = cgroup_make("a");
    const struct process stat =
        process_start(text("pmuctl stat -x, -A -C 0 --label job -e " FAULTS ",cs -G %s", path));
    const struct cgroup_task task = cgroup_task_start("a");

    client_await_state(client_connect(), "job", "active");
    cgroup_task_bind(task, 0);
    cgroup_task_do(task, .faults = 12, .exits = true);
    cgroup_remove("a");

    const struct outcome outcome = process_finish(stat);

    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    assert_contains(outcome.err, text("CPU0,12,," FAULTS ",%s,", path));
    cr_assert_str_eq(report_field(outcome.err, 1, 4), path);
}

SYSTEM_TEST(cgroups_pmuctl, for_each_cgroup_keeps_the_rows_of_those_that_went)
{
    cgroup_start_broker("kernel", "");
    cgroup_make("job1");
    cgroup_make("job2");
    cgroup_make("z[1],2");

    const struct blocked_command stat =
        blocked_command_start(text("pmuctl stat -j -e " FAULTS " --for-each-cgroup '^%s,%s'",
                                   cgroup_path("z"), cgroup_path("job*")));

    assert_contains(report_string(status_lease(), "cgroup_pattern"), "job*");
    cgroup_task_run_once("job1", 1);
    cgroup_remove("job1");
    cgroups_await(2);
    cgroup_make("job3");
    cgroups_await(3);
    cgroup_task_run_once("job3", 3);
    cgroup_task_run_once("z[1],2", 9);

    const json_t *rows = report_rows(blocked_command_finish(stat, 0).err, 4);

    assert_row(rows, 0, "z[1],2", 9);
    assert_row(rows, 1, "job1", 1);
    cr_assert(json_is_true(json_object_get(json_array_get(rows, 1), "removed")));
    assert_row(rows, 2, "job2", 0);
    assert_row(rows, 3, "job3", 3);
}

SYSTEM_TEST(cgroups_pmuctl, a_cgroups_intervals_add_up_to_its_count)
{
    double sum = 0;

    cgroup_start_broker("kernel", "");
    cgroup_make("a");

    const struct blocked_command stat = blocked_command_start(
        text("pmuctl stat -x, -I 20 -e " FAULTS " --for-each-cgroup %s", cgroup_path("*")));

    cgroup_task_run_once("a", 30);
    WAIT_UNTIL(*text_of_file(stat.process.err_path), "no interval is printed");
    cgroup_task_run_once("a", 4);
    cgroup_remove("a");

    const char *output = blocked_command_finish(stat, 0).err;
    unsigned line = 0;

    for (const char *end = output; (end = strchr(end, '\n')); end++)
        sum += strtod(report_field(output, line++, 1), NULL);
    cr_assert_eq(sum, 34, "%s", output);
}

SYSTEM_TEST(cgroups_pmuctl, a_standing_pattern_can_be_attached_to)
{
    need_cgroups();
    cgroup_make("a");
    cgroup_start_broker("kernel",
                        text("[lease all]\nevents = " FAULTS "\ncgroups = %s\n", cgroup_path("*")));
    client_await_state(client_connect(), "all", "active");
    cgroup_task_run_once("a", 100);

    const struct blocked_command stat = blocked_command_start("pmuctl stat -j --attach all");

    cgroup_task_run_once("a", 5);
    assert_row(report_rows(blocked_command_finish(stat, 0).err, 1), 0, "a", 5);
}

SYSTEM_TEST(cgroups_pmuctl, a_bad_cgroup_keeps_the_command_from_starting)
{
    need_cgroups();
    broker_start();
    assert_contains(
        process_run(125, text("pmuctl stat -e cs -G %s touch ran", cgroup_path("none"))).err,
        "there is no cgroup");
    assert_contains(process_run(125, "pmuctl stat -e cs -G /,/ touch ran").err, "more cgroups");
    assert_contains(process_run(125, "pmuctl stat -e '{cs,faults}' -G /, touch ran").err,
                    "one group");
    cr_assert_neq(access("ran", F_OK), 0);
}

SYSTEM_TEST(cgroups_pmuctl, a_detached_hold_lasts_as_long_as_its_cgroup)
{
    need_watchpoints();
    need_cgroups();
    broker_start();

    struct pmuc_conn *conn = client_connect();

    process_run(0, text("pmuctl hold -n 3 --pmu breakpoint --detach -G %s", cgroup_make("a")));
    cr_assert_str_eq(report_string(status_lease(), "lifetime"), "family");
    cr_assert_eq(client_pool(conn, "debug").free, 1);
    cgroup_remove("a");
    cr_assert_eq(client_pool(conn, "debug").free, 4);
}

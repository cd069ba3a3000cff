/* SPDX-License-Identifier: MIT */
/* A gap in counting must show in every output, and what the broker did count must not be lost. */
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

static const json_t *only_row(const char *output)
{
    return json_array_get(report_rows(output, 1), 0);
}

static const char *stat_of_setuid(const char *flags)
{
    return text("pmuctl stat -e page-faults %s -- ./setuid-loop 2", flags);
}

SYSTEM_TEST(gaps, the_reason_is_in_every_format_and_fails_strict)
{
    setuid_loop_make();
    broker_start();

    assert_contains(process_run(0, stat_of_setuid("")).err, "runs a setuid program");
    assert_contains(process_run(0, stat_of_setuid("-x,")).err, ",setuid");
    cr_assert_str_eq(report_string(only_row(process_run(0, stat_of_setuid("-j")).err), "reason"),
                     "setuid");
    process_run(125, stat_of_setuid("--strict"));
}

SYSTEM_TEST(gaps, a_private_broker_sees_a_brief_setuid_child)
{
    need_users();
    if (strtol(text_of_file("/proc/sys/kernel/perf_event_paranoid"), NULL, 10) > 2)
        harness_skip("the kernel lets no ordinary user count");
    setuid_loop_make();
    broker_put_on_public_path();
    process_run(0, "cp \"$(which loop)\" loop");

    const char *stat = text("env -u PMUBROKER_SOCKET %s pmuctl stat -j -e " FAULTS, as_user(ALICE));
    const json_t *plain = only_row(process_run(0, text("%s -- sh -c './loop 2; true'", stat)).err);
    const json_t *setuid =
        only_row(process_run(0, text("%s -- sh -c './setuid-loop 2; true'", stat)).err);

    cr_assert_str_eq(report_string(plain, "status"), "exact");
    cr_assert_str_eq(report_string(setuid, "reason"), "setuid");
}

SYSTEM_TEST(gaps, a_setuid_child_is_seen_among_800_others)
{
    setuid_loop_make();
    broker_start();

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = FAULTS, .pid = job.pid);

    for (unsigned child = 0; child < 800; child++)
        puppet_do(job, child == 100 ? "setuid-loop" : "child-hit 0 0");
    cr_assert(client_read(lease, 0).reasons & PMUC_GAP_SETUID);
}

SYSTEM_TEST(gaps, a_reused_pid_is_no_setuid_program)
{
    need_root();
    need_watchpoints();
    broker_start();

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(client_connect(), .events = watchpoints(0, 1),
                                              .mode = PMUC_PINNED, .pid = job.pid);

    cr_assert_eq(puppet_do(job, "same-pid 0 300"), 0);
    assert_exact(lease, 0, 300);
}

SYSTEM_TEST(gaps, a_cpu_outside_an_uncore_pmus_mask_has_no_row)
{
    need_root();
    broker_start_with("", "--simulate intel-server");

    const json_t *rows = report_rows(
        process_run(0, "pmuctl stat -j -A -C 0,1 -e uncore_imc_0/event=4/ -- true").err, 1);

    cr_assert_str_eq(report_string(json_array_get(rows, 0), "status"), "exact");
    cr_assert_str_eq(report_string(json_array_get(rows, 0), "cpu"), "0");
}

SYSTEM_TEST(gaps, a_broker_in_a_cgroup_namespace_refuses_a_pattern_that_it_cannot_see)
{
    need_mount_namespace();
    need_cgroups();
    cgroup_make("inside");
    text_to_file("enter", text("echo 0 >%s/cgroup.procs && exec unshare -Cm sh -c "
                               "'umount -R /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup && "
                               "exec \"$@\"' sh \"$@\"\n",
                               cgroup_directory("inside")));
    broker_start_under("sh enter", "[lease pods]\nevents = faults\ncgroups = kubepods/**\n", "");
    assert_state(client_connect(), "pods", "absent");
    assert_contains(broker_log(), "--cgroupns=host");
}

SYSTEM_TEST(gaps, a_stopped_daemons_directory_does_not_keep_out_a_private_broker)
{
    need_counting();
    need_mount_namespace();
    cr_assert(mount("none", "/run", "tmpfs", 0, NULL) == 0 && mkdir("/run/pmubroker", 0755) == 0);

    const struct outcome stat =
        process_run(0, "env -u PMUBROKER_SOCKET pmuctl stat -j -e " FAULTS " -- true");

    cr_assert_str_eq(report_string(only_row(stat.err), "status"), "exact");
}

SYSTEM_TEST(gaps, a_standing_trace_lease_is_refused)
{
    text_to_file("trace.conf", "[lease t]\nevents = intel_pt//u\n");
    assert_contains(process_finish(process_start("pmubrokerd --check-config --config trace.conf "
                                                 "--simulate intel-server"))
                        .err,
                    "trace.conf:2");
}

SYSTEM_TEST(gaps, a_delay_that_outlasts_the_command_counts_nothing)
{
    need_counting();
    broker_start();
    cr_assert_str_eq(
        report_string(only_row(process_run(0, "pmuctl stat -j -D 60000 -e faults -- true").err),
                      "status"),
        "not-counted");
}

SYSTEM_TEST(gaps, a_revoke_fails_stat_and_lowers_its_coverage)
{
    need_cpu_scope();
    broker_start();

    const struct outcome stat = process_run(
        125, "pmuctl stat -j -a -e faults -o rows -- sh -c 'pmuctl revoke 1; sleep 0.5'");
    const json_t *row = only_row(text_of_file("rows"));

    cr_assert_str_eq(report_string(row, "reason"), "revoked", "%s", stat.err);
    cr_assert_lt(report_number(row, "pcnt-running"), 95);
}

SYSTEM_TEST(gaps, what_would_be_ignored_is_refused)
{
    need_counting();
    broker_start_for_sampling("");
    assert_contains(process_run(125, "pmuctl hold --pmu cpu --pmu breakpoint -n 1 -- true").err,
                    "--pmu");
    assert_contains(process_run(0, "pmuctl stat -o - -e faults -- true").err, "faults");
    cr_assert_neq(access("-", F_OK), 0);
}

SYSTEM_TEST(gaps, an_alias_may_pin)
{
    need_counting();
    broker_start_with("[aliases]\nfoo = faults:D\n", "");
    report_rows(process_run(0, "pmuctl stat --strict -j -e foo,task-clock -- true").err, 2);
}

SYSTEM_TEST(gaps, two_stars_reach_every_level_and_a_stopped_broker_misses_no_cgroup)
{
    struct pmuc_snapshot *rows;
    struct pmuc_count row;

    cgroup_start_broker("bpf", "");

    struct pmuc_lease *lease =
        client_reserve(client_connect(), .scope = PMUC_CGROUP, .cgroup = cgroup_path(""),
                       .cgroup_pattern = "**/pod", .events = FAULTS);

    kill(broker_pid(), SIGSTOP);
    cgroup_make("a");
    cgroup_make("a/b");
    cgroup_make("a/b/pod");
    cgroup_task_run_once("a/b/pod", 1010);
    cgroup_remove("a/b/pod");
    kill(broker_pid(), SIGCONT);
    assert_ok(pmuc_read_all(lease, &rows));
    cr_assert_eq(pmuc_snapshot_count(rows, 0, &row), 1);
    cr_assert_str_eq(row.cgroup, "a/b/pod");
    cr_assert_eq(row.value, 1010);
    assert_status(row, PMUC_EXACT);
    cr_assert_eq(pmuc_snapshot_count(rows, 1, &row), 0);
    pmuc_snapshot_free(rows);
}

SYSTEM_TEST(gaps, the_exporter_keeps_a_removed_cgroups_count)
{
    need_cgroups();
    cgroup_start_broker(
        "bpf", text("[lease jobs]\nevents = " FAULTS "\ncgroups = %s\n", cgroup_path("job*")));
    client_await_state(client_connect(), "jobs", "active");
    cgroup_make("job1");
    cgroup_task_run_once("job1", 77);
    cgroup_remove("job1");
    for (int scrape = 0; scrape < 2; scrape++) {
        const char *series =
            process_run(0, "sh -c 'pmuctl export --once | grep \"^pmubroker_.*events_total\"'").out;

        assert_contains(series, "job1");
        assert_contains(series, "event=\"" FAULTS "\"} 77\n");
    }
}

SYSTEM_TEST(gaps, a_users_hold_leaves_a_standing_lease_its_share_unless_a_rule_allows)
{
    need_users();
    broker_start_with("[lease node]\nevents = cycles,branches,branch-misses\n"
                      "[rule bob]\nusers = 1001\nallow = displace\n",
                      "--simulate amd-zen");
    client_await_state(client_connect(), "node", "active");
    assert_contains(process_run(125, text("%s pmuctl hold -n all -- true", as_user(ALICE))).err,
                    "displace");
    process_run(0, text("%s pmuctl hold -n 1 -- true", as_user(ALICE)));
    process_run(0, text("%s pmuctl hold -n all -- true", as_user(BOB)));
}

SYSTEM_TEST(gaps, the_check_refuses_a_pattern_that_the_broker_would)
{
    const char *config = "[lease jobs]\nevents = faults\n";

    for (int line = 0; line < 170; line++)
        config = text("%scgroups = /%0100d\n", config, line);
    text_to_file("long.conf", config);
    assert_contains(
        process_finish(process_start("pmubrokerd --check-config --config long.conf")).err,
        "16384 bytes");
}

SYSTEM_TEST(gaps, a_reload_refuses_a_key_that_applies_at_the_start_only)
{
    need_root();
    broker_start();
    text_to_file("broker.conf", "[broker]\ntracepoints = no\n");
    assert_contains(process_run(125, "pmuctl reload").err, "only at the start");
}

SYSTEM_TEST(gaps, stat_keeps_what_was_counted_a_second_before_a_crash)
{
    need_counting();
    broker_start();

    const struct blocked_command blocked = blocked_command_start(
        "pmuctl stat -j -e " FAULTS " -o rows -- sh -c 'sleep 2; exec \"$@\"'");

    broker_kill();

    const struct outcome stat = blocked_command_finish(blocked, 125);
    const json_t *row = only_row(text_of_file("rows"));

    cr_assert_str_eq(report_string(row, "reason"), "broker-gone", "%s", stat.err);
    cr_assert_gt(report_number(row, "raw"), 20);
}

SYSTEM_TEST(gaps, a_clean_stop_delivers_every_sample)
{
    struct pmuc_record record;
    unsigned samples = 0;

    need_watchpoints();
    broker_start_for_sampling("");

    const struct puppet job = puppet_start();
    struct pmuc_lease *lease =
        client_reserve(client_connect(), .events = watchpoints(0, 1), .mode = PMUC_PINNED,
                       .pid = job.pid, .sample_period = 1);

    puppet_do(job, "hit 0 500");
    broker_stop();
    while (pmuc_next_record(lease, &record) == 1)
        samples += record.type == PMUC_RECORD_SAMPLE;
    cr_assert_eq(samples, 500);
}

SYSTEM_TEST(gaps, the_built_in_limits_let_64_ranks_record)
{
    need_users();
    broker_start_with("[defaults]\nallow = sampling\n", "--simulate intel-server");

    struct pmuc_conn *conn = client_connect_as(ALICE);

    for (int rank = 0; rank < 64; rank++)
        client_reserve(conn, .events = "cycles:u", .sample_frequency = 1000,
                       .pid = puppet_start_under(as_user(ALICE)).pid);
    cr_assert_eq(client_leases(conn), 64);
}

SYSTEM_TEST(two_cpus, a_lease_follows_a_cpu_that_comes_online)
{
    need_two_cpus();
    need_guest();
    need_watchpoints();
    machine_set_online(1, false);
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .scope = PMUC_SYSTEM,
                                              .mode = PMUC_PINNED, .events = watchpoints(0, 1));
    const struct puppet job = puppet_start();

    machine_set_online(1, true);

    const struct pmuc_count before = client_read(lease, 0);

    assert_status(before, PMUC_PARTIAL);
    cr_assert_eq(before.reasons, PMUC_GAP_CPU_ONLINE, "they are %#" PRIx64, before.reasons);
    cr_assert_eq(puppet_do(job, "cpu 1"), 0);
    puppet_do(job, "hit 0 1000");

    const struct pmuc_count since = client_read_since(lease, 0, &before);

    cr_assert_eq(since.value, 1000);
    assert_status(since, PMUC_EXACT);
}

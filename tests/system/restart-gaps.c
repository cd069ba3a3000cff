/* SPDX-License-Identifier: MIT */
/* What happens while no process serves is counted, or is reported as a gap. */
#include "tests/support/record_summary.h"
#include "tests/support/restart.h"

#define EVERY_FAULT .events = FAULTS, .sample_period = 1

static bool every_row_has_run_since(struct pmuc_lease *lease, struct puppet job,
                                    const struct pmuc_count *earlier)
{
    bool all = true;

    for (unsigned r = 0; r < 8; r++) {
        puppet_do(job, text("child-hit %u 20", r));
        all &= client_read(lease, r).raw > earlier[r].raw;
    }
    return all;
}

SYSTEM_TEST(restart, a_sliced_lease_reports_the_pause_and_is_sliced_again)
{
    struct pmuc_count rows[8];
    unsigned unseen = 0;

    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 8), .pid = job.pid);

    restart_pause();
    for (unsigned r = 0; r < 8; r++)
        puppet_do(job, text("hit %u 100", r));
    puppet_do(job, "child-burn 300");
    restart_resume();
    assert_ok(pmuc_read(lease, rows, 8));
    for (unsigned r = 0; r < 8; r++) {
        if (rows[r].raw == 100)
            continue;
        unseen++;
        cr_assert(rows[r].reasons & (PMUC_GAP_STALL | PMUC_GAP_RESTART), "row %u is %s, for %#lx",
                  r, pmuc_status_name(rows[r].status), rows[r].reasons);
    }
    cr_assert_geq(unseen, 4);
    WAIT_UNTIL(every_row_has_run_since(lease, job, rows), "the slices do not go on");
    restart_by(ON_REQUEST);
    assert_ok(pmuc_read(lease, rows, 8));
    WAIT_UNTIL(every_row_has_run_since(lease, job, rows), "the slices do not go on");
}

SYSTEM_TEST(restart, a_family_is_followed_through_the_pause)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid,
                                              .lifetime = PMUC_FAMILY, .label = "family");

    restart_pause();

    const pid_t first = job.pid;

    job.pid = (pid_t)puppet_do(job, "daemon");
    process_reap(first);
    restart_resume();
    restart_by(ON_REQUEST);
    assert_state(conn, "family", "active");

    /* The events are closed and opened again, on the tasks that the broker knows of. */
    assert_ok(client_ask(conn, .events = watchpoints(4, 4), .mode = PMUC_PINNED, .pid = job.pid));
    assert_state(conn, "family", "active");
    puppet_do(job, "hit 0 40");
    puppet_finish(job);
    client_await(lease, conn, PMUC_ENDED);
    cr_assert_eq(client_read(lease, 0).raw, 40);
}

SYSTEM_TEST(restart, a_setuid_exec_is_a_gap_even_if_the_rings_are_lost)
{
    setuid_loop_make();

    struct pmuc_conn *conn = restart_broker_start("");

    for (int loses_rings = 0; loses_rings < 2; loses_rings++) {
        const struct puppet job = puppet_start();
        struct pmuc_lease *lease = client_reserve(conn, .events = FAULTS, .pid = job.pid);
        const pid_t sleeper = restart_sleeper();

        restart_pause();
        cr_assert_eq(puppet_do(job, "setuid-loop"), 0);
        if (loses_rings)
            process_signal_and_await_exit(sleeper, SIGKILL);
        restart_resume();
        assert_status(client_read(lease, 0), PMUC_PARTIAL);
        cr_assert(loses_rings || client_read(lease, 0).reasons == PMUC_GAP_SETUID);
        restart_by(ON_REQUEST);
        assert_status(client_read(lease, 0), PMUC_PARTIAL);
    }

    const struct puppet later = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = FAULTS, .pid = later.pid);

    puppet_do(later, "child-hit 0 1");
    assert_status(client_read(lease, 0), PMUC_EXACT);
    cr_assert_eq(puppet_do(later, "setuid-loop"), 0);
    cr_assert_eq(client_read(lease, 0).reasons, PMUC_GAP_SETUID);
}

/* Returns "NAME=VALUE " for each row, with a ! after a final one and a ? after one with a gap. */
static const char *rows_read(struct pmuc_lease *lease)
{
    struct pmuc_snapshot *rows;
    struct pmuc_count row;
    const char *list = "";

    assert_ok(pmuc_read_all(lease, &rows));
    for (size_t i = 0; pmuc_snapshot_count(rows, i, &row) == 1; i++)
        list = text("%s%s=%" PRIu64 "%s%s ", list, row.cgroup, row.value,
                    row.flags & PMUC_ROW_FINAL ? "!" : "", row.status == PMUC_EXACT ? "" : "?");
    pmuc_snapshot_free(rows);
    return list;
}

#define assert_rows(lease, expected) assert_rows_are(rows_read(lease), expected, __LINE__)
static void assert_rows_are(const char *rows, const char *expected, int line)
{
    cr_assert_str_eq(rows, expected, "line %d: '%s', not '%s'", line, rows, expected);
}

CGROUP_TEST(restart, a_pattern_follows_cgroups_through_the_pause)
{
    const bool by_bpf = strcmp(method, "bpf") == 0;

    cgroup_start_broker(method, "");
    cgroup_make("job1");
    cgroup_make("job2");
    cgroup_make("job3");

    struct pmuc_lease *lease =
        client_reserve(client_connect(), .scope = PMUC_CGROUP, .cgroup = cgroup_path(""),
                       .cgroup_pattern = "job*", .events = FAULTS);

    cgroup_task_run_once("job1", 1);
    cgroup_task_run_once("job2", 2);
    cgroup_remove("job1");
    restart_by(ON_REQUEST);
    assert_rows(lease, "job1=1! job2=2 job3=0 ");

    restart_pause();
    cgroup_task_run_once("job2", 20);
    cgroup_remove("job2");
    cgroup_task_run_once("job3", 30);
    cgroup_make("job4");
    cgroup_task_run_once("job4", 40);
    restart_resume();
    /* The kernel's cgroup events count only once the broker has opened them. */
    assert_rows(lease, by_bpf ? "job2=22! job3=30 job4=40 "
                              : "job2=22! job3=30 job4=0? (not counted)=0!? ");
    cgroup_remove("job4");
    rows_read(lease);

    restart_pause();
    cgroup_make("job5");
    cgroup_task_run_once("job5", 50);
    cgroup_remove("job5");
    restart_resume();
    assert_contains(rows_read(lease), by_bpf ? "job3=30 job5=50! " : "?");
    assert_method(lease, method);
}

static struct cgroup_task task;
static struct pmuc_conn *conn;
static struct pmuc_lease *sampler;
static struct record_summary summary;

static void sampler_start(void)
{
    need_cgroups();
    task = cgroup_task_start("");
    cgroup_task_bind(task, 0);
    conn = restart_broker_start("");
    sampler = client_reserve(conn, EVERY_FAULT, .pid = task.pid);
}

static void assert_gathered(uint64_t samples)
{
    record_summary_gather(&summary, sampler);
    cr_assert(summary.samples == samples && !summary.lost,
              "%" PRIu64 " samples and %" PRIu64 " lost, not %" PRIu64, summary.samples,
              summary.lost, samples);
}

RESTART_TEST(restart, samples_come_once_from_the_queue_and_the_rings)
{
    sampler_start();
    cgroup_task_do(task, .faults = 1);
    assert_gathered(1);
    cgroup_task_do(task, .faults = 20);
    /* A read moves the samples from the rings to the lease's queue. */
    assert_exact(sampler, 0, 21);
    cgroup_task_do(task, .faults = 300);
    restart_by(way);
    assert_gathered(321);
    restart_by(way);
    cgroup_task_do(task, .faults = 4, .exits = true);
    client_await(sampler, conn, PMUC_ENDED);
    restart_by(way);
    assert_gathered(325);
    assert_exact(sampler, 0, 325);
}

SYSTEM_TEST(restart, samples_that_overflow_in_the_pause_are_reported_once)
{
    sampler_start();
    restart_pause();
    cgroup_task_do(task, .faults = 100);
    restart_resume();
    assert_gathered(100);
    restart_pause();
    cgroup_task_do(task, .faults = 15000);
    restart_resume();
    record_summary_gather(&summary, sampler);
    restart_by(BY_KILL);
    cgroup_task_do(task, .faults = 1);
    record_summary_gather(&summary, sampler);
    cr_assert(summary.lost && summary.samples + summary.lost == 15101, "%" PRIu64 " + %" PRIu64,
              summary.samples, summary.lost);
}

SYSTEM_TEST(restart, samples_in_lost_rings_are_reported)
{
    sampler_start();

    const pid_t sleeper = restart_sleeper();

    restart_pause();
    cgroup_task_do(task, .faults = 100);
    process_signal_and_await_exit(sleeper, SIGKILL);
    restart_resume();
    record_summary_gather(&summary, sampler);
    cr_assert_eq(summary.samples, 0);
    cr_assert(summary.records[PMUC_RECORD_LOST]);
    cgroup_task_do(task, .faults = 7);
    record_summary_gather(&summary, sampler);
    cr_assert_eq(summary.samples, 7);
}

SYSTEM_TEST(restart, a_kill_during_a_fetch_neither_hides_nor_repeats_a_sample)
{
    struct trap *trap = restart_trap();
    uint64_t truth = 0;

    sampler_start();
    for (long countdown = 1; !trap->countdown; countdown++) {
        cgroup_task_do(task, .faults = 10);
        trap->countdown = countdown;
        assert_gathered(truth += 10);
    }
    trap->countdown = 0;
    cr_assert_gt(client_total(conn, "crashes", "", ""), 4);
}

RESTART_TEST(restart, a_recording_is_whole)
{
    need_perf();
    need_watchpoints();
    restart_broker_start("");

    const struct blocked_command record = blocked_command_start(text(
        "pmuctl record -e %s -c 1 -- sh -c 'forker 2 0; \"$@\"; forker 3 0'", watchpoints(0, 1)));

    restart_by(way);
    assert_contains(blocked_command_finish(record, 0).err, "(100 samples, 0 lost)");
    cr_assert_str_eq(process_run(0, "sh -c 'perf script -F comm | grep -c forker'").out, "100\n");
}

/* SPDX-License-Identifier: MIT */
/* What leases and clients keep when a restart or a crash replaces the serving process. */
#include <sys/syscall.h>

#include "tests/support/exporter.h"
#include "tests/support/raw.h"
#include "tests/support/restart.h"
#include "tests/support/run.h"

static struct pmuc_conn *conn;
static struct puppet job;

static void setup(const char *config)
{
    need_watchpoints();
    conn = restart_broker_start(config);
    job = puppet_start();
}

#define PIN(first, count) .events = watchpoints(first, count), .mode = PMUC_PINNED, .pid = job.pid

RESTART_TEST(restart, a_pin_keeps_its_id_baseline_and_counters)
{
    setup("");

    struct pmuc_lease *pin = client_reserve(conn, PIN(0, 4), .label = "pin");

    puppet_do(job, "hit 0 1000");
    assert_ok(pmuc_reset(pin));
    puppet_do(job, "child-hit 0 30");
    restart_by(way);
    puppet_do(job, "child-hit 0 7");
    assert_exact(pin, 0, 37);
    cr_assert_eq(cgroup_lease_info(pmuc_lease_id(pin)).target, job.pid);
    assert_state(conn, "pin", "active");
    assert_refused(client_ask(conn, PIN(4, 1)), -EBUSY, "1 wanted");
    cr_assert_gt(pmuc_lease_id(client_reserve(conn, .events = "cs")), pmuc_lease_id(pin));
    assert_ok(pmuc_release(pin));
    cr_assert_eq(client_leases(conn), 1);
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
}

RESTART_TEST(restart, the_status_and_the_metrics_tell_of_it)
{
    setup("");
    assert_ok(client_ask(conn, PIN(0, 1)));

    const uint64_t start_time = client_total(conn, "start_time", "", "");
    const size_t logged = strlen(broker_log());

    restart_by(way);
    cr_assert_eq(client_total(conn, "restarts", "", ""), way == ON_REQUEST);
    cr_assert_eq(client_total(conn, "crashes", "", ""), way == BY_KILL);
    cr_assert_eq(client_total(conn, "grants", "pinned", ""), 1);
    cr_assert_eq(client_total(conn, "start_time", "", ""), start_time);
    cr_assert_gt(strlen(broker_log()), logged);
    cr_assert_eq(report_number(report_document(process_run(0, "pmuctl status --json").out), "pid"),
                 broker_pid());
    cr_assert_eq(strtol(broker_status("PPid"), NULL, 10), broker_keeper());

    const char *metrics = process_run(0, "pmuctl export --once").out;

    cr_assert_eq(metrics_value(metrics, "pmubroker_restarts_total"), way == ON_REQUEST);
    cr_assert_eq(metrics_value(metrics, "pmubroker_crashes_total"), way == BY_KILL);
}

CGROUP_TEST(restart, every_scope_and_mode_stays_exact)
{
    static const enum pmuc_scope scopes[] = {PMUC_PROCESS, PMUC_THREAD, PMUC_CGROUP};
    struct pmuc_lease *leases[6];
    uint64_t truth = 0;

    cgroup_start_broker(method, "");
    conn = client_connect();

    const struct cgroup_task task = cgroup_task_start("");

    for (unsigned l = 0; l < 6; l++) {
        const bool is_cgroup = scopes[l / 2] == PMUC_CGROUP;

        leases[l] = client_reserve(conn, .events = FAULTS, .scope = scopes[l / 2],
                                   .mode = l % 2 ? PMUC_PINNED : PMUC_FLEXIBLE,
                                   .pid = is_cgroup ? 0 : task.pid,
                                   .cgroup = is_cgroup ? cgroup_path("") : NULL);
    }
    for (int round = 0; round < 2; round++) {
        cgroup_task_do(task, .faults = 1);
        restart_by(ON_REQUEST);
        cgroup_task_do(task, .faults = 20);
        restart_pause();
        cgroup_task_do(task, .faults = 300);
        restart_resume();
        truth += 321;
        for (unsigned l = 0; l < 6; l++)
            assert_exact(leases[l], 0, truth);
    }
    assert_method(leases[5], method);
}

RESTART_TEST(restart, cpu_wide_leases_go_on_sharing_their_counters)
{
    need_cpu_scope();
    setup("");

    struct pmuc_request request =
        PMUC_REQUEST(.events = watchpoints(0, 4), .scope = PMUC_SYSTEM, .mode = PMUC_PINNED);
    struct pmuc_lease *first = client_reserve_request(conn, &request);

    puppet_do(job, "hit 0 100");
    request.mode = PMUC_FLEXIBLE;

    struct pmuc_lease *second = client_reserve_request(conn, &request);

    puppet_do(job, "hit 0 20");
    restart_by(way);
    request.mode = PMUC_PINNED;

    struct pmuc_lease *third = client_reserve_request(conn, &request);

    puppet_do(job, "hit 0 3");
    assert_exact(first, 0, 123);
    assert_ok(pmuc_release(first));
    assert_exact(second, 0, 23);
    assert_exact(third, 0, 3);
}

RESTART_TEST(restart, stopped_ended_and_revoked_leases_stay_so)
{
    setup("");

    const struct puppet done = puppet_start();
    struct pmuc_lease *stopped = client_reserve(conn, PIN(0, 1), .label = "stopped");
    struct pmuc_lease *revoked = client_reserve(conn, PIN(0, 1));
    struct pmuc_lease *before_exec = client_reserve(conn, PIN(0, 1), .flags = PMUC_ON_EXEC);
    struct pmuc_lease *ended = client_reserve(conn, .events = watchpoints(0, 1), .pid = done.pid);
    struct pmuc_notice notice;

    puppet_do(job, "hit 0 40");
    puppet_do(done, "hit 0 3");
    assert_ok(pmuc_stop(stopped));
    puppet_finish(done);
    client_await(ended, conn, PMUC_ENDED);
    assert_ok(pmuc_revoke(client_connect(), pmuc_lease_id(revoked)));
    restart_by(way);
    puppet_do(job, "hit 0 500");
    assert_state(conn, "stopped", "stopped");
    assert_ok(pmuc_start(stopped));
    puppet_do(job, "hit 0 1");
    assert_exact(stopped, 0, 41);
    assert_exact(ended, 0, 3);
    assert_exact(before_exec, 0, 0);
    cr_assert_eq(client_read(revoked, 0).value, 40);
    cr_assert_eq(client_read(revoked, 0).reasons, PMUC_GAP_REVOKED);
    client_await(revoked, conn, PMUC_REVOKED);
    cr_assert_eq(pmuc_next_notice(conn, &notice), 0, "a second notice: %s", notice.message);
}

RESTART_TEST(restart, time_limits_and_waits_still_expire)
{
    setup("");
    client_reserve(conn, PIN(0, 4));

    struct pmuc_lease *brief = client_reserve(conn, .events = "cs", .time_limit_ns = 200000000);
    const struct process waiter = process_start(
        text("pmuctl stat --pinned --wait=200ms -p %d -e %s", job.pid, watchpoints(8, 1)));

    WAIT_UNTIL(client_total(conn, "leases", "pinned", "queued") +
                   client_total(conn, "refusals", "busy", ""),
               "the request never came: %s", text_of_file(waiter.err_path));
    restart_by(way);
    client_await(brief, conn, PMUC_ENDED);
    cr_assert_eq(process_finish(waiter).status, 125);
    cr_assert_eq(client_total(conn, "refusals", "busy", ""), 1);
}

static struct process queue_join(const char *label, const char *flags)
{
    const struct process stat =
        process_start(text("pmuctl stat -j --pinned --wait --label %s -p %d -e %s %s", label,
                           job.pid, watchpoints(8, 4), flags));

    client_await_state(conn, label, "queued");
    /*
     * The status also says "queued" while the worker thread warms a request up, before it has a
     * place in the queue. The worker takes requests in order, so a later one's refusal comes after.
     */
    assert_returns(client_ask(conn, PIN(8, 4)), -EBUSY);
    return stat;
}

RESTART_TEST(restart, queued_requests_keep_their_places)
{
    static const char *const order[] = {"older", "newer", "after", "low"};
    struct process waiters[4];

    setup("");

    struct pmuc_lease *holder = client_reserve(conn, PIN(0, 4));

    waiters[3] = queue_join("low", "--priority -1");
    waiters[0] = queue_join("older", "");
    waiters[1] = queue_join("newer", "");
    restart_by(way);
    waiters[2] = queue_join("after", "");
    assert_ok(pmuc_release(holder));
    for (size_t w = 0; w < 3; w++) {
        assert_state(conn, order[w], "active");
        assert_state(conn, order[w + 1], "queued");
        process_kill(waiters[w].pid);
    }
    assert_state(conn, "low", "active");
    puppet_do(job, "hit 8 5");
    puppet_finish(job);

    const struct outcome low = process_finish(waiters[3]);

    cr_assert_eq(report_number(json_array_get(report_rows(low.err, 4), 0), "raw"), 5);
}

RESTART_TEST(restart, a_preempted_pin_resumes_later)
{
    setup("");

    struct pmuc_lease *meek =
        client_reserve(conn, PIN(0, 3), .flags = PMUC_PREEMPTIBLE, .label = "meek");

    puppet_do(job, "hit 0 100");

    struct pmuc_lease *bold = client_reserve(conn, PIN(4, 2));

    client_await(meek, conn, PMUC_PREEMPTED);
    restart_by(way);
    assert_state(conn, "meek", "preempted");
    puppet_do(job, "hit 0 20");
    puppet_do(job, "hit 4 7");
    assert_exact(bold, 0, 7);
    assert_ok(pmuc_release(bold));
    client_await(meek, conn, PMUC_RESUMED);
    puppet_do(job, "hit 0 3");
    cr_assert_eq(client_read(meek, 0).value, 103);
    cr_assert(client_read(meek, 0).reasons & PMUC_GAP_PREEMPTED);
    cr_assert_eq(client_total(conn, "preemptions", "", ""), 1);
}

RESTART_TEST(restart, quotas_stay_charged_and_rights_stay_limited)
{
    struct pmuc_conn *refused;

    need_users();
    setup("[rule alice]\nusers = 1000\nmax_pinned = 3\nmax_leases = 2\nmax_connections = 1\n");
    job = puppet_start_under(as_user(ALICE));

    struct pmuc_conn *alice = client_connect_as(ALICE);
    struct pmuc_lease *two = client_reserve(alice, PIN(0, 2));
    const uint64_t roots = pmuc_lease_id(client_reserve(conn, .events = "cs"));

    restart_by(way);
    assert_refused(client_ask(alice, PIN(2, 2)), -EDQUOT, "max_pinned");
    client_reserve(alice, PIN(2, 1));
    assert_refused(client_ask(alice, .events = "cs:u", .pid = job.pid), -EDQUOT, "max_leases");
    assert_refused(user_connect(ALICE, user_pmu_group(), &refused), -EDQUOT, "max_connections");
    assert_ok(pmuc_release(two));
    assert_ok(client_ask(alice, PIN(0, 2)));
    assert_returns(client_ask(alice, .events = "cs", .scope = PMUC_SYSTEM), -EACCES);
    assert_refused(pmuc_restart(alice), -EACCES, "admin");
    cr_assert_lt(pmuc_revoke(alice, roots), 0);
    cr_assert_eq(client_leases(alice), 1);
}

RESTART_TEST(restart, a_fork_still_cannot_use_its_parents_connection)
{
    setup("");

    const int fd = raw_connect_and_greet();

    restart_by(way);

    const pid_t child = process_fork();

    if (!child)
        _exit(-raw_call(fd, raw_bare(WIRE_RELOAD)));
    cr_assert_eq(process_reap(child), EPERM);
    close(fd);
}

static uint64_t peeked(struct pmuc_lease *lease)
{
    struct pmuc_count count;

    assert_ok(pmuc_peek(lease, &count, 1, NULL));
    assert_status(count, PMUC_EXACT);
    return count.value;
}

RESTART_TEST(restart, a_page_is_still_written)
{
    setup("");

    struct pmuc_lease *lease = client_reserve(conn, PIN(0, 1), .refresh_ns = 1000000);

    puppet_do(job, "hit 0 40");
    assert_exact(lease, 0, 40);
    restart_by(way);
    cr_assert_eq(peeked(lease), 40);
    puppet_do(job, "hit 0 2");
    WAIT_UNTIL(peeked(lease) == 42, "the page stays at %" PRIu64, peeked(lease));
}

RESTART_TEST(restart, a_tie_holds_and_events_can_be_replaced)
{
    setup("");

    const struct puppet other = puppet_start();
    const int pidfd = (int)syscall(SYS_pidfd_open, other.pid, 0);
    struct pmuc_lease *lease =
        client_reserve(conn, PIN(0, 1), .scope = PMUC_THREAD, .flags = PMUC_INHERIT);

    assert_ok(pmuc_tie(lease, pidfd));
    close(pidfd);
    assert_ok(pmuc_set_events(lease, watchpoints(1, 2)));
    puppet_do(job, "hit 2 9");
    restart_by(way);
    assert_exact(lease, 1, 9);
    assert_ok(pmuc_set_events(lease, watchpoints(4, 4)));
    puppet_do(job, "child-hit 7 5");
    puppet_do(job, "idlers 1");
    restart_by(way);
    assert_refused(pmuc_set_events(lease, "cs"), -ESTALE, "started a task");
    puppet_finish(other);
    client_await(lease, conn, PMUC_ENDED);
    assert_exact(lease, 3, 5);
}

RESTART_TEST(restart, a_detached_hold_stays_in_force_until_its_target_exits)
{
    setup("");
    client_reserve(conn, .events = watchpoints(0, 4), .pid = job.pid);
    process_run(0, text("pmuctl hold --pmu breakpoint --label hold -n 3 -p %d --detach", job.pid));
    restart_by(way);
    assert_state(conn, "hold", "active");
    cr_assert_geq(machine_free_watchpoints(job.pid), 3);
    cr_assert_eq(client_pool(conn, "debug").pinned, 3);
    puppet_finish(job);
    assert_state(conn, "hold", "absent");
}

RESTART_TEST(restart, a_lease_inside_a_hold_keeps_the_held_counters)
{
    setup("");

    const struct blocked_command stat = blocked_command_start(
        text("pmuctl hold --pmu breakpoint -n 4 -- pmuctl stat --strict --pinned -e %s",
             watchpoints(0, 4)));

    restart_by(way);
    cr_assert_eq(client_leases(conn), 2);
    cr_assert_eq(client_pool(conn, "debug").pinned, 4);
    blocked_command_finish(stat, 0);
    cr_assert_eq(client_leases(conn), 0);
}

static uint64_t orphan_leave(struct puppet target)
{
    struct pmuc_conn *owner;

    assert_ok(pmuc_connect(NULL, &owner));

    const uint64_t id = pmuc_lease_id(client_reserve(owner, .events = watchpoints(0, 1),
                                                     .pid = target.pid, .lifetime = PMUC_FAMILY));

    pmuc_disconnect(owner);
    return id;
}

RESTART_TEST(restart, orphans_can_be_adopted_running_or_ended)
{
    setup("");

    const struct puppet done = puppet_start();
    const uint64_t running_id = orphan_leave(job), ended_id = orphan_leave(done);
    struct pmuc_lease *running, *ended;

    puppet_do(job, "hit 0 40");
    puppet_do(done, "hit 0 3");
    puppet_finish(done);
    cr_assert_eq(client_leases(conn), 1);
    restart_by(way);
    assert_ok(pmuc_adopt(conn, running_id, &running));
    assert_ok(pmuc_adopt(conn, ended_id, &ended));
    restart_by(way);
    assert_exact(running, 0, 40);
    assert_exact(ended, 0, 3);
}

RESTART_TEST(restart, a_standing_lease_and_its_readers_count_on)
{
    struct pmuc_lease *reader;

    need_cpu_scope();
    setup(text("[lease node]\nevents = %s\nmode = pinned\n", watchpoints(0, 2)));
    client_await_state(conn, "node", "active");
    assert_ok(pmuc_attach(conn, "node", &reader));
    puppet_do(job, "hit 1 100");
    restart_by(way);
    puppet_do(job, "hit 1 5");
    assert_exact(reader, 1, 105);
    assert_returns(pmuc_reset(reader), -EACCES);
    cr_assert_eq(client_leases(conn), 1);
    assert_contains(process_run(0, "pmuctl export --once").out, "} 105\n");
}

RESTART_TEST(restart, stat_is_exact_and_exits_as_its_command_does)
{
    setup("");

    const struct blocked_command stat = blocked_command_start(
        text("pmuctl stat -j --pinned -o rows -e %s -- sh -c 'forker 2 0; \"$@\"; forker 3 0; "
             "exit 43'",
             watchpoints(0, 1)));

    restart_by(way);
    cr_assert_str_eq(blocked_command_finish(stat, 43).out, "40\n60\n");

    const json_t *row = json_array_get(report_rows(text_of_file("rows"), 1), 0);

    cr_assert_str_eq(report_string(row, "status"), "exact");
    cr_assert_eq(report_number(row, "counter-value"), 100);
}

RESTART_TEST(restart, a_tool_under_run_carries_on)
{
    need_run();
    setup("");
    fifo_make("gate");

    const struct process tool = process_start(
        "pmuctl run --strict --pinned opener watch hit=5 wait=gate watch hit=100 read");
    const int gate = fifo_await("gate");

    restart_by(way);
    cr_assert_str_eq(blocked_command_finish((struct blocked_command){tool, gate}, 0).out,
                     "105\n100\n");
}

/* SPDX-License-Identifier: MIT */
/* What a real stop and start on the same socket keeps: detached holds, and the next lease id. */
#include "tests/support/restart.h"

static uint64_t hold_detach(const char *wrapper, const char *label, const char *flags)
{
    const char *command =
        text("%s pmuctl hold --pmu breakpoint --detach --label %s %s", wrapper, label, flags);

    return strtoull(process_run(0, command).out, NULL, 10);
}

static uint64_t next_id(void)
{
    return pmuc_lease_id(client_reserve(client_connect(), .events = "cs:u"));
}

SYSTEM_TEST(restart, detached_holds_come_back_after_a_stop_if_their_targets_remain)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start(), done = puppet_start();
    const uint64_t kept = hold_detach("", "kept", text("-n 3 -p %d", job.pid));

    hold_detach("", "gone", text("-n 3 -p %d", done.pid));
    assert_ok(pmuc_revoke(conn, hold_detach("", "revoked", text("-n 1 -p %d", job.pid))));
    client_reserve(conn, .mode = PMUC_HOLD, .hold_pmu = "breakpoint", .hold_counters = 1);
    restart_by(ON_REQUEST);
    broker_stop();
    puppet_finish(done);

    for (int start = 0; start < 2; start++) {
        conn = restart_broker_start("");
        assert_state(conn, "kept", "active");
        cr_assert_eq(client_leases(conn), 1);
        cr_assert_eq(cgroup_lease_info(kept).target, job.pid);
        cr_assert_eq(client_pool(conn, "debug").pinned, 3);
        broker_stop();
    }
    conn = restart_broker_start("");
    puppet_finish(job);
    cr_assert_eq(client_leases(conn), 0);
}

SYSTEM_TEST(restart, holds_of_every_scope_come_back_with_their_users)
{
    need_users();
    need_watchpoints();
    need_cgroups();
    broker_put_on_public_path();

    const char *config = "[rule alice]\nusers = 1000\nallow = hold\nmax_leases = 1\n";
    const struct puppet hers = puppet_start_under(as_user(ALICE));

    restart_broker_start(config);

    const uint64_t on_task = hold_detach(as_user(ALICE), "task", text("-n 1 -p %d", hers.pid));
    const uint64_t on_cpus = hold_detach("", "cpus", "-n 1 -a");
    const uint64_t on_cgroup = hold_detach("", "cgroup", text("-n 1 -G %s", cgroup_make("kept")));

    hold_detach("", "remade", text("-n 1 -G %s", cgroup_make("remade")));
    broker_stop();
    cgroup_remove("remade");
    cgroup_make("remade");

    struct pmuc_conn *conn = restart_broker_start(config);

    cr_assert_eq(client_leases(conn), 3);
    cr_assert_eq(cgroup_lease_info(on_task).uid, ALICE);
    cr_assert_eq(cgroup_lease_info(on_cgroup).scope, PMUC_CGROUP);
    assert_refused(client_ask(client_connect_as(ALICE), .events = "cs:u", .pid = hers.pid), -EDQUOT,
                   "max_leases");
    assert_ok(pmuc_revoke(conn, on_cpus));
    cgroup_remove("kept");
    client_await_state(conn, "cgroup", "absent");
}

SYSTEM_TEST(restart, no_id_is_used_twice)
{
    uint64_t last = 0;

    restart_broker_start("");
    for (int round = 0; round < 6; round++) {
        const uint64_t id = next_id();

        cr_assert_gt(id, last, "round %d", round);
        last = id;
        if (round % 3 == 0) {
            restart_by(BY_KILL);
            continue;
        }
        (round % 3 == 1 ? broker_stop : broker_kill)();
        restart_broker_start("");
    }
    cr_assert_gt(next_id(), last);
}

SYSTEM_TEST(restart, a_damaged_state_file_does_not_stop_the_start)
{
    restart_broker_start("");
    next_id();
    broker_stop();
    text_to_file(text("%s.state", broker_socket()), "no state");
    cr_assert_eq(client_leases(restart_broker_start("")), 0);
    cr_assert_gt(next_id(), 0);
}

RESTART_TEST(restart, a_later_stop_delivers_the_counts_and_leaves_no_process)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 4), .pid = job.pid);

    puppet_do(job, "hit 0 40");
    restart_by(way);
    puppet_do(job, "hit 0 2");

    const pid_t server = broker_pid(), sleeper = restart_sleeper();

    broker_stop();
    cr_assert(kill(server, 0) < 0 && kill(sleeper, 0) < 0);
    cr_assert_eq(machine_free_watchpoints(job.pid), 4);
    client_await(lease, conn, PMUC_REVOKED);
    cr_assert_eq(client_read(lease, 0).value, 42);
}

SYSTEM_TEST(restart, a_stop_during_the_pause_delivers_the_counts)
{
    need_watchpoints();

    struct pmuc_conn *conn = restart_broker_start("");
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = watchpoints(0, 1), .pid = job.pid);

    restart_pause();
    puppet_do(job, "hit 0 40");
    kill(broker_keeper(), SIGTERM);
    kill(broker_keeper(), SIGCONT);
    broker_stop();
    client_await(lease, conn, PMUC_REVOKED);
    cr_assert_eq(client_read(lease, 0).value, 40);
}

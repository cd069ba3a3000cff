/* SPDX-License-Identifier: MIT */
/* Checking a configuration, and changing it under running leases. */
#include <sys/stat.h>

#include "tests/support/harness.h"

#define GOOD "[aliases]\nswitches = cs\n"
#define BAD "[defaults]\n\nmax_lease = 3\n"

static void assert_explains_the_bad_file(const char *message)
{
    assert_contains(message, "broker.conf:3");
    assert_contains(message, "max_leases");
}

SYSTEM_TEST(reload, check_config_starts_nothing_and_names_file_line_and_nearest_key)
{
    const char *check =
        text("pmubrokerd --check-config --config broker.conf --socket %s", broker_socket());

    text_to_file("broker.conf", GOOD);
    process_run(0, check);
    cr_assert_neq(access(broker_socket(), F_OK), 0);
    text_to_file("broker.conf", BAD);
    assert_explains_the_bad_file(process_run(1, check).err);
    text_to_file("broker.conf", "[lease node]\nevents = no-such-event\n");
    assert_contains(process_run(1, check).err, "no-such-event");
    assert_contains(process_run(1, "pmubrokerd --check-config --config gone.conf").err,
                    "gone.conf");
}

SYSTEM_TEST(reload, a_bad_file_leaves_the_old_one_in_force)
{
    need_counting();
    broker_start_with(GOOD, "");

    struct pmuc_conn *conn = client_connect();

    text_to_file("broker.conf", BAD);
    kill(broker_keeper(), SIGHUP);
    WAIT_UNTIL(strstr(broker_log(), "broker.conf:3"), "SIGHUP logged no fault");
    assert_explains_the_bad_file(broker_log());
    assert_ok(client_ask(conn, .events = "switches"));
    if (geteuid() != 0)
        return;
    assert_explains_the_bad_file(process_run(125, "pmuctl reload").err);
    text_to_file("broker.conf", "[lease node]\nevents = no-such-event\n");
    assert_contains(process_run(125, "pmuctl reload").err, "no-such-event");
    assert_ok(client_ask(conn, .events = "switches"));
}

SYSTEM_TEST(reload, sighup_takes_in_conf_d_and_a_lease_outlives_its_alias)
{
    need_watchpoints();
    broker_start_with(text("[aliases]\nwrites = %s\n", watchpoints(0, 1)), "");

    struct pmuc_conn *conn = client_connect();
    const struct puppet job = puppet_start();
    struct pmuc_lease *lease = client_reserve(conn, .events = "writes", .pid = job.pid);

    puppet_do(job, "hit 0 100");
    assert_returns(client_ask(conn, .events = "switches"), -ENOENT);
    cr_assert_eq(mkdir("conf.d", 0755), 0);
    text_to_file("conf.d/site.conf", GOOD);
    text_to_file("broker.conf", "");
    kill(broker_keeper(), SIGHUP);
    WAIT_UNTIL(client_ask(conn, .events = "switches") == 0, "%s", pmuc_last_error());
    assert_returns(client_ask(conn, .events = "writes"), -ENOENT);
    puppet_do(job, "hit 0 11");
    assert_exact(lease, 0, 111);
}

static const char *reason_for_end(struct pmuc_conn *conn, const struct pmuc_lease *lease)
{
    struct pmuc_notice notice = {0};

    WAIT_UNTIL(pmuc_next_notice(conn, &notice) == 1, "no notice came");
    cr_assert_eq(notice.lease, pmuc_lease_id(lease));
    cr_assert_eq(notice.type, PMUC_REVOKED);
    return notice.message;
}

SYSTEM_TEST(reload, ends_what_is_no_longer_allowed_and_nothing_else)
{
    need_users();
    need_watchpoints();
    need_cpu_scope();
    broker_start_with("[defaults]\nallow = system\n", "");

    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
    const struct puppet job = puppet_start_under(as_user(ALICE));
    const struct pmuc_request cpus =
        PMUC_REQUEST(.events = watchpoints(0, 1), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM);
    struct pmuc_lease *her_cpus = client_reserve_request(alice, &cpus);
    struct pmuc_lease *his_cpus = client_reserve_request(bob, &cpus);
    struct pmuc_lease *her_job = client_reserve(alice, .events = watchpoints(0, 1), .pid = job.pid);

    puppet_do(job, "hit 0 100");
    text_to_file("broker.conf", "[rule bob]\nusers = 1001\nallow = system\n");
    process_run(0, "pmuctl reload");
    puppet_do(job, "hit 0 11");

    assert_contains(reason_for_end(alice, her_cpus), "may not count whole CPUs");
    cr_assert_eq(client_read(her_cpus, 0).value, 100);
    assert_status(client_read(her_cpus, 0), PMUC_PARTIAL);
    assert_returns(client_ask_request(alice, &cpus), -EACCES);
    assert_exact(his_cpus, 0, 111);
    assert_exact(her_job, 0, 111);
}

SYSTEM_TEST(reload, each_right_that_a_lease_rests_on_is_checked_again)
{
    need_users();
    need_cpu_scope();
    broker_start();

    struct pmuc_conn *root = client_connect(), *alice = client_connect_as(ALICE);
    const pid_t hers = puppet_start_under(as_user(ALICE)).pid, roots = puppet_start().pid;
    const struct {
        const char *grant;
        struct pmuc_request request;
    } cases[] = {
        {"allow = kernel", PMUC_REQUEST(.events = "faults:k", .pid = hers)},
        {"allow = kernel", PMUC_REQUEST(.events = "faults", .pid = hers)},
        {"allow = any-task", PMUC_REQUEST(.events = "faults", .pid = roots)},
        {"max_priority = 5", PMUC_REQUEST(.events = "faults", .pid = hers, .priority = 5)},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        text_to_file("broker.conf", text("[rule alice]\nusers = 1000\n%s\n", cases[i].grant));
        assert_ok(pmuc_reload(root));

        struct pmuc_lease *lease = client_reserve_request(alice, &cases[i].request);

        assert_ok(pmuc_reload(root));
        cr_assert_eq(client_leases(root), 1, "case %zu ended while it was allowed", i);
        text_to_file("broker.conf", "");
        assert_ok(pmuc_reload(root));
        cr_assert_eq(client_leases(root), 0, "case %zu outlived its right", i);
        assert_contains(reason_for_end(alice, lease), "configuration");
    }
}

SYSTEM_TEST(reload, reaches_a_lease_whose_owner_has_gone_and_one_that_is_queued)
{
    need_users();
    need_watchpoints();
    broker_start();

    struct pmuc_conn *root = client_connect();
    const pid_t job = puppet_start_under(as_user(ALICE)).pid;
    const char *hold = text("%s pmuctl hold --pmu breakpoint -p %d", as_user(ALICE), job);

    client_reserve(root, .events = watchpoints(0, 2), .mode = PMUC_PINNED, .pid = job);
    process_run(0, text("%s -n 2 --detach", hold));

    const struct process waiter =
        process_start(text("%s -n 4 --wait --label next -- echo ran", hold));

    client_await_state(root, "next", "queued");
    text_to_file("broker.conf", "[defaults]\ndeny = hold\n");
    assert_ok(pmuc_reload(root));
    cr_assert_eq(client_leases(root), 1);

    const struct outcome refused = process_finish(waiter);

    cr_assert_eq(refused.status, 125);
    cr_assert_str_empty(refused.out);
    assert_contains(refused.err, "may not hold");
}

SYSTEM_TEST(reload, a_right_goes_just_as_the_leases_cgroup_does)
{
    need_users();
    need_cgroups();
    cgroup_make("a");
    broker_start_with("[rule alice]\nusers = 1000\nallow = any-cgroup\n", "");

    struct pmuc_conn *alice = client_connect_as(ALICE);

    client_reserve(alice, .events = FAULTS, .scope = PMUC_CGROUP, .cgroup = cgroup_path("a"));
    text_to_file("broker.conf", "");
    kill(broker_pid(), SIGSTOP);
    cgroup_remove("a");
    kill(broker_pid(), SIGHUP);
    kill(broker_pid(), SIGCONT);
    process_run(0, "pmuctl reload");
    cr_assert_eq(client_leases(client_connect()), 0);
}

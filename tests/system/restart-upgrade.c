/* SPDX-License-Identifier: MIT */
/* pmuctl restart with a new binary or configuration, good or bad. */
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/support/restart.h"

#define INSTALLED "public/pmubrokerd"

static struct pmuc_conn *conn;
static struct puppet job;
static struct pmuc_lease *pin;
static uint64_t hits;

static void setup(const char *config)
{
    need_watchpoints();
    broker_put_on_public_path();
    process_run(0, "cp " INSTALLED " good");
    conn = restart_broker_start(config);
    job = puppet_start();
    pin = client_reserve(conn, .events = watchpoints(0, 1), .mode = PMUC_PINNED, .pid = job.pid);
}

static void assert_pin_counts_on(void)
{
    puppet_do(job, "child-hit 0 10");
    assert_exact(pin, 0, hits += 10);
}

/* This renames over the running binary, as a package manager does. */
static void install_file(const char *contents)
{
    text_to_file("new", contents);
    cr_assert(chmod("new", 0755) == 0 && rename("new", INSTALLED) == 0);
}

static void install_good(void)
{
    process_run(0, "cp good new");
    assert_ok(rename("new", INSTALLED));
}

static bool runs_installed_binary(pid_t pid)
{
    struct stat running, installed;

    cr_assert(stat(text("/proc/%d/exe", pid), &running) == 0 && stat(INSTALLED, &installed) == 0);
    return running.st_ino == installed.st_ino;
}

static void assert_restart_fails(const char *reason)
{
    const uint64_t restarts = client_total(conn, "restarts", "", "");

    assert_contains(process_run(125, "pmuctl restart").err, reason);
    cr_assert_eq(client_total(conn, "restarts", "", ""), restarts);
    assert_pin_counts_on();
}

SYSTEM_TEST(restart, runs_the_binary_that_is_now_installed_and_a_crash_does_not)
{
    setup("");
    install_good();
    restart_by(BY_KILL);
    cr_assert_not(runs_installed_binary(broker_pid()));
    process_run(0, "pmuctl restart");
    cr_assert(runs_installed_binary(broker_pid()));
    assert_pin_counts_on();
    restart_by(BY_KILL);
    cr_assert(runs_installed_binary(broker_pid()) && runs_installed_binary(broker_keeper()));
    assert_pin_counts_on();
}

SYSTEM_TEST(restart, a_broken_binary_leaves_the_old_one_serving)
{
    static const char *const cases[][2] = {
        {"#!/bin/sh\necho 'cannot read this state' >&2; exit 1\n", "cannot read this state"},
        {"#!/bin/sh\nexit 3\n", "status 3"},
        {"#!/bin/sh\nkill -KILL $$\n", "signal 9"},
        {"no program\n", "Exec format error"},
        {"#!/bin/sh\n", "did not accept the state"},
    };

    setup("");
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        install_file(cases[c][0]);
        assert_restart_fails(cases[c][1]);
    }
    assert_ok(unlink(INSTALLED));
    assert_restart_fails("No such file");
    restart_by(BY_KILL);
    assert_pin_counts_on();
    install_good();
    restart_by(ON_REQUEST);
    assert_pin_counts_on();
}

SYSTEM_TEST(restart, a_binary_that_passes_the_check_and_then_crashes_gives_way_to_the_old_one)
{
    struct trap *trap = restart_trap();

    assert_ok(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    setup("");
    install_good();
    trap->starts_aborted = 1;
    assert_restart_fails("signal 6");
    cr_assert_not(runs_installed_binary(broker_pid()));
    restart_by(ON_REQUEST);
    cr_assert(runs_installed_binary(broker_pid()));
    assert_pin_counts_on();
}

/* The guest's idle time passes at once. */
SYSTEM_TEST(restart_guest, a_binary_that_hangs_leaves_the_old_one_serving)
{
    need_guest();
    setup("");
    install_file("#!/bin/sh\nexec sleep 1000\n");
    assert_restart_fails("10 s");
}

SYSTEM_TEST(restart, reloads_the_configuration_and_a_crash_does_not)
{
    setup("[aliases]\nbefore = cs:u\n");
    text_to_file("broker.conf", "[broker]\nno_such_key = 1\n");
    assert_restart_fails("broker.conf:2");
    restart_by(BY_KILL);
    assert_ok(client_ask(conn, .events = "before"));
    text_to_file("broker.conf", "[aliases]\nreloaded = cs:u\n");
    assert_ok(pmuc_reload(conn));
    text_to_file("broker.conf", "[aliases]\nafter = cs:u\n");
    restart_by(BY_KILL);
    assert_ok(client_ask(conn, .events = "reloaded"));
    assert_returns(client_ask(conn, .events = "after"), -ENOENT);
    restart_by(ON_REQUEST);
    assert_ok(client_ask(conn, .events = "after"));
    assert_returns(client_ask(conn, .events = "reloaded"), -ENOENT);
    assert_pin_counts_on();
}

SYSTEM_TEST(restart, a_lease_keeps_the_meaning_of_an_alias_that_has_gone)
{
    setup(text("[aliases]\nwrites = %s\n", watchpoints(1, 1)));

    struct pmuc_lease *lease = client_reserve(conn, .events = "writes", .pid = job.pid);

    puppet_do(job, "hit 1 100");
    text_to_file("broker.conf", "");
    restart_by(ON_REQUEST);
    restart_by(BY_KILL);
    puppet_do(job, "hit 1 11");
    assert_exact(lease, 0, 111);
}

SYSTEM_TEST(restart, several_requests_at_once_are_all_answered)
{
    struct process admins[3];
    uint64_t restarts = 0;

    setup("");
    for (size_t a = 0; a < 3; a++)
        admins[a] = process_start("pmuctl restart");
    for (size_t a = 0; a < 3; a++) {
        const struct outcome outcome = process_finish(admins[a]);

        if (outcome.status)
            assert_contains(outcome.err, "under way already");
        restarts += outcome.status == 0;
    }
    cr_assert_gt(restarts, 0);
    cr_assert_eq(client_total(conn, "restarts", "", ""), restarts);
    assert_pin_counts_on();
}

SYSTEM_TEST(restart, a_simulated_broker_refuses_it)
{
    pid_t child;

    need_root();
    broker_start_with("", "--simulate arm-server");
    assert_refused(pmuc_restart(client_connect()), -EOPNOTSUPP, "simulated");
    cr_assert_eq(broker_pid(), broker_keeper());
    cr_assert_eq(process_children(broker_keeper(), &child, 1), 0);
}

static const char *privileges_of(pid_t pid)
{
    static const char *const keys[] = {"Uid",    "Gid",    "Groups", "CapInh",    "CapPrm",
                                       "CapEff", "CapBnd", "CapAmb", "NoNewPrivs"};
    const char *all = "";

    for (size_t k = 0; k < sizeof keys / sizeof *keys; k++)
        all = text("%s%s: %s\n", all, keys[k], process_status(pid, keys[k]));
    return all;
}

static void assert_has_no_more_than_the_server(pid_t pid)
{
    static const char *const keys[] = {"Uid", "Gid", "Groups", "CapBnd", "NoNewPrivs"};

    for (size_t k = 0; k < sizeof keys / sizeof *keys; k++)
        cr_assert_str_eq(process_status(pid, keys[k]), broker_status(keys[k]), "%s",
                         privileges_of(pid));
    cr_assert_eq(strtoull(process_status(pid, "CapPrm"), NULL, 16) &
                     ~strtoull(broker_status("CapPrm"), NULL, 16),
                 0, "%s", privileges_of(pid));
}

SYSTEM_TEST(restart, no_process_gains_or_loses_a_privilege)
{
    need_cpu_scope();
    cr_assert(getpwnam("nobody"));
    setup("[broker]\nuser = nobody\n");

    const char *before = privileges_of(broker_pid());

    for (int round = 0; round < 3; round++) {
        assert_has_no_more_than_the_server(broker_keeper());
        assert_has_no_more_than_the_server(restart_sleeper());
        restart_by(round == 1 ? BY_KILL : ON_REQUEST);
        cr_assert_str_eq(privileges_of(broker_pid()), before);
        assert_pin_counts_on();
        process_run(0, "pmuctl stat --strict -a -e cpu-clock,page-faults:k -- true");
    }
}

SYSTEM_TEST(restart, an_unprivileged_broker_keeps_its_leases_too)
{
    need_users();
    need_watchpoints();
    if (machine_is_guest())
        harness_skip("the guest's kernel lets no ordinary user count");
    broker_put_on_public_path();
    assert_ok(chmod(".", 0777));
    /* Without env, confine would start the broker by a descriptor and not by its path. */
    broker_start_under(text("%s env", as_user(ALICE)), "", "");
    job = puppet_start_under(as_user(ALICE));
    pin = client_reserve(client_connect_as(ALICE), .events = watchpoints(0, 1), .mode = PMUC_PINNED,
                         .pid = job.pid);
    for (enum restart_way way = 0; way < RESTART_WAYS; way++) {
        assert_pin_counts_on();
        restart_by(way);
    }
    assert_pin_counts_on();
}

/* SPDX-License-Identifier: MIT */
/* What the configuration's rules give and take. */
#include <sys/stat.h>

#include "tests/support/harness.h"

#define CPU_CLOCK .events = "cpu-clock", .scope = PMUC_SYSTEM

enum {
    MONITORS = 4321 /* a group id */
};

static void broker_start_for_users(const char *config)
{
    need_users();
    need_cpu_scope();
    broker_start_with(config, "");
}

SYSTEM_TEST(rules, by_user_and_by_either_kind_of_group)
{
    broker_start_for_users("[rule one]\nusers = 1000\nallow = system\n"
                           "[rule many]\ngroups = 4321, 1002\nallow = system\n");
    assert_ok(client_ask(client_connect_as(ALICE), CPU_CLOCK));
    assert_refused(client_ask(client_connect_as(BOB), CPU_CLOCK), -EACCES, "system");
    assert_ok(client_ask(client_connect_in(BOB, MONITORS), CPU_CLOCK));
    assert_ok(client_ask(client_connect_as(CAROL), CPU_CLOCK));
}

SYSTEM_TEST(rules, a_rule_needs_all_its_lists_and_a_later_one_overrides)
{
    broker_start_for_users("[defaults]\nallow = system\n"
                           "[rule not-them]\nusers = 1000, 1001\ndeny = system\n"
                           "[rule but]\nusers = 1001\ngroups = 4321\nallow = system\n");
    assert_ok(client_ask(client_connect_as(CAROL), CPU_CLOCK));
    assert_returns(client_ask(client_connect_in(ALICE, MONITORS), CPU_CLOCK), -EACCES);
    assert_returns(client_ask(client_connect_as(BOB), CPU_CLOCK), -EACCES);
    assert_ok(client_ask(client_connect_in(BOB, MONITORS), CPU_CLOCK));
}

static int stat_from_cgroup(const char *cgroup)
{
    const char *command = text("sh -c 'echo $$ >/sys/fs/cgroup/%s/cgroup.procs && "
                               "exec %s pmuctl stat -a -e cpu-clock -- true'",
                               cgroup, as_user(ALICE));

    return process_finish(process_start(command)).status;
}

SYSTEM_TEST(rules, by_the_clients_cgroup_or_one_above_it)
{
    static const char *const cgroups[] = {"watch-1", "watch-1/inner", "jobs", "jobs/watch-2"};
    static const int expected[] = {0, 0, 125, 125};

    need_guest();
    broker_start_for_users("[rule watchers]\ncgroups = /watch-*\nallow = system\n");
    for (size_t i = 0; i < 4; i++) {
        cr_assert_eq(mkdir(text("/sys/fs/cgroup/%s", cgroups[i]), 0755), 0);
        cr_assert_eq(stat_from_cgroup(cgroups[i]), expected[i], "from %s", cgroups[i]);
    }
    for (size_t i = 4; i-- > 0;)
        rmdir(text("/sys/fs/cgroup/%s", cgroups[i]));
}

SYSTEM_TEST(rules, any_task_opens_other_users_processes_and_deny_closes_ones_own)
{
    broker_start_for_users("[rule a]\nusers = 1000\nallow = any-task\n"
                           "[rule b]\nusers = 1001\ndeny = own-tasks\n");

    const struct puppet bobs = puppet_start_under(as_user(BOB));

    assert_ok(client_ask(client_connect_as(ALICE), .events = "cs", .pid = bobs.pid));
    assert_returns(client_ask(client_connect_as(BOB), .events = "cs", .pid = bobs.pid), -EACCES);
    assert_returns(client_ask(client_connect_as(CAROL), .events = "cs", .pid = bobs.pid), -EACCES);
}

SYSTEM_TEST(rules, kernel_mode_is_narrowed_or_refused_without_the_right)
{
    broker_start_for_users("[rule k]\nusers = 1001\nallow = kernel\n");

    struct pmuc_conn *alice = client_connect_as(ALICE), *bob = client_connect_as(BOB);
    const pid_t hers = puppet_start_under(as_user(ALICE)).pid;
    const pid_t his = puppet_start_under(as_user(BOB)).pid;

    cr_assert_str_eq(client_read(client_reserve(alice, .events = "faults", .pid = hers), 0).name,
                     "faults:u");
    assert_refused(client_ask(alice, .events = "faults:k", .pid = hers), -EACCES, "faults:k");
    assert_refused(client_ask(alice, .events = "faults:uk", .pid = hers), -EACCES, "kernel");
    assert_returns(client_ask(alice, .events = "{task-clock,faults}:k", .pid = hers), -EACCES);
    cr_assert_str_eq(client_read(client_reserve(bob, .events = "faults", .pid = his), 0).name,
                     "faults");
    assert_ok(client_ask(bob, .events = "faults:k", .pid = his));
}

SYSTEM_TEST(rules, own_context_switches_are_not_narrowed_to_nothing)
{
    broker_start_for_users("");

    const struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), .events = "cs,migrations,cs:u", .pid = job.pid);

    puppet_do(job, "nap 40");
    cr_assert_str_eq(client_read(lease, 0).name, "cs");
    /* A sleep that ends before the task has left the CPU causes no context switch. */
    cr_assert_geq(client_read(lease, 0).value, 20);
    cr_assert_str_eq(client_read(lease, 1).name, "migrations");
    assert_exact(lease, 2, 0);
}

SYSTEM_TEST(rules, tracepoints_need_their_right)
{
    need_tracepoints();
    broker_start_for_users("[rule t]\nusers = 1000\nallow = tracepoints\n");

    const char *event = "syscalls:sys_enter_getppid";
    const struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), .events = event, .pid = job.pid);

    puppet_do(job, "getppid 25");
    assert_exact(lease, 0, 25);
    assert_contains(process_run(125, text("%s pmuctl stat -e %s -- true", as_user(BOB), event)).err,
                    "tracepoint");
}

SYSTEM_TEST(rules, raw_uncore_and_hold_each_have_a_right)
{
    static const char *const commands[] = {"stat -e r01c4", "stat -a -e amd_l3/l3-misses/",
                                           "hold -n 1"};

    need_users();
    broker_start_with("[defaults]\nallow = system\ndeny = raw, uncore, hold\n"
                      "[rule r]\nusers = 1000\nallow = raw\n"
                      "[rule u]\nusers = 1001\nallow = uncore\n"
                      "[rule h]\nusers = 1002\nallow = hold\n",
                      "--simulate amd-zen");
    for (unsigned user = 0; user < 3; user++)
        for (unsigned right = 0; right < 3; right++)
            process_run(user == right ? 0 : 125,
                        text("%s pmuctl %s -- true", as_user(ALICE + user), commands[right]));
}

SYSTEM_TEST(rules, admin_sees_revokes_and_reloads)
{
    broker_start_for_users("[rule ops]\nusers = 1000\nallow = admin\n");

    struct pmuc_conn *root = client_connect(), *alice = client_connect_as(ALICE);
    struct pmuc_lease *lease = client_reserve(root, .events = "cs");

    cr_assert_eq(client_leases(alice), 1);
    assert_ok(pmuc_reload(alice));
    assert_ok(pmuc_revoke(alice, pmuc_lease_id(lease)));
    client_await(lease, root, PMUC_REVOKED);
}

SYSTEM_TEST(rules, an_alias_counts_its_event_and_gives_no_right)
{
    need_watchpoints();
    broker_start_for_users(
        text("[aliases]\nwrites = %s\nkernel-faults = page-faults:k\n", watchpoints(0, 1)));

    struct pmuc_conn *alice = client_connect_as(ALICE);
    const struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_lease *lease = client_reserve(alice, .events = "writes", .pid = job.pid);

    puppet_do(job, "hit 0 100");
    assert_exact(lease, 0, 100);
    assert_contains(client_read(lease, 0).name, "writes");
    assert_returns(client_ask(alice, .events = "kernel-faults", .pid = job.pid), -EACCES);
    assert_ok(client_ask(client_connect(), .events = "kernel-faults", .pid = job.pid));
}

SYSTEM_TEST(rules, weights_divide_time_between_users_whatever_their_leases_claim)
{
    need_users();
    broker_start_with("[defaults]\nallow = system, raw\n[rule heavy]\nusers = 1000\nweight = 3\n",
                      "--simulate amd-zen");

    const unsigned counters = client_pool(client_connect(), "core").capacity;
    struct pmuc_lease *leases[] = {
        client_reserve(client_connect_as(ALICE), .events = distinct_events(0, counters),
                       .scope = PMUC_SYSTEM, .cpus = "0"),
        client_reserve(client_connect_as(BOB), .events = distinct_events(counters, counters),
                       .scope = PMUC_SYSTEM, .cpus = "0", .weight = 10000),
    };
    const struct pmuc_count starts[] = {client_read(leases[0], 0), client_read(leases[1], 0)};
    struct pmuc_count runs[2];

    /* The wait only sets the length of the sample, which is in the simulated machine's time. */
    do {
        usleep(500000);
        for (size_t i = 0; i < 2; i++)
            runs[i] = client_read_since(leases[i], 0, &starts[i]);
    } while (runs[0].enabled_ns < 2000000000);
    for (size_t i = 0; i < 2; i++) {
        const double share = (double)runs[i].running_ns / (double)runs[i].enabled_ns;

        cr_assert_float_eq(share, i ? 0.25 : 0.75, 0.1, "user %zu has %.3f", i, share);
    }
}

SYSTEM_TEST(rules, two_users_share_one_cpu_wide_group)
{
    need_watchpoints();
    broker_start_for_users("[defaults]\nallow = system\n");

    const struct pmuc_request all_four = PMUC_REQUEST(.events = text("{%s}", watchpoints(0, 4)),
                                                      .mode = PMUC_PINNED, .scope = PMUC_SYSTEM);
    const struct puppet job = puppet_start();
    struct pmuc_lease *hers = client_reserve_request(client_connect_as(ALICE), &all_four);

    puppet_do(job, "hit 3 100");

    struct pmuc_lease *his = client_reserve_request(client_connect_as(BOB), &all_four);

    puppet_do(job, "hit 3 20");
    assert_exact(hers, 3, 120);
    assert_ok(pmuc_reset(hers));
    assert_ok(pmuc_stop(hers));
    puppet_do(job, "hit 3 3");
    assert_ok(pmuc_release(hers));
    puppet_do(job, "hit 3 4");
    assert_exact(his, 3, 27);
}

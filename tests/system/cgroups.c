/* SPDX-License-Identifier: MIT */
/* A lease on one cgroup, by each of the two methods: what it counts, and when it ends. */
#include <sched.h>

#include "tests/support/harness.h"

#define ON(path) .scope = PMUC_CGROUP, .cgroup = (path)

static struct pmuc_lease *lease_new(const char *name, const char *events, const char *method)
{
    struct pmuc_lease *lease =
        client_reserve(client_connect(), ON(cgroup_make(name)), .events = events);

    assert_method(lease, method);
    return lease;
}

CGROUP_TEST(cgroups, nested_ones_add_up_and_outsiders_are_left_out)
{
    cgroup_start_broker(method, "");

    struct pmuc_lease *outer = lease_new("a", FAULTS, method);
    struct pmuc_lease *inner = lease_new("a/b", FAULTS, method);
    struct pmuc_lease *idle = lease_new("idle", FAULTS, method);

    cgroup_make("a/b/c");
    cgroup_make("other");
    cgroup_task_do(cgroup_task_start("a"), .faults = 1);
    cgroup_task_do(cgroup_task_start("a/b"), .faults = 20);
    cgroup_task_do(cgroup_task_start("a/b/c"), .faults = 300);
    cgroup_task_do(cgroup_task_start("other"), .faults = 77);
    assert_exact(outer, 0, 321);
    assert_exact(inner, 0, 320);
    assert_exact(idle, 0, 0);
    cr_assert_eq(client_read(idle, 0).enabled_ns, 0);

    const struct pmuc_lease_info info = cgroup_lease_info(pmuc_lease_id(inner));

    cr_assert_str_eq(info.cgroup, text("/%s", cgroup_path("a/b")));
    cr_assert_eq(info.cgroups, 1);

    assert_ok(pmuc_release(outer));
    cgroup_task_run_once("a/b", 5);
    assert_exact(inner, 0, 325);
}

CGROUP_TEST(cgroups, a_task_takes_no_count_along_when_it_moves_or_exits)
{
    cgroup_start_broker(method, "");

    struct pmuc_lease *a = lease_new("a", FAULTS, method), *b = lease_new("b", FAULTS, method);
    const struct cgroup_task task = cgroup_task_start("a");

    cgroup_task_do(task, .faults = 100, .move_to = "b", .faults_after = 30);
    assert_exact(a, 0, 100);
    assert_exact(b, 0, 30);
    cgroup_task_do(task, .faults = 2, .move_to = "a", .faults_after = 7, .exits = true);
    assert_exact(a, 0, 107);
    assert_exact(b, 0, 32);
}

CGROUP_TEST(cgroups, a_task_that_never_sleeps_is_counted_and_can_be_moved)
{
    cgroup_start_broker(method, "");
    cgroup_make("a");

    const struct cgroup_task task = cgroup_task_start_spinner("a");

    cgroup_task_do(task, .faults = 9);

    struct pmuc_lease *a = client_reserve(client_connect(), ON(cgroup_path("a")), .events = FAULTS);
    struct pmuc_lease *b = lease_new("b", FAULTS, method);

    cgroup_task_do(task, .faults = 100);
    assert_exact(a, 0, 100);
    cgroup_task_do(task, .faults = 20);
    cgroup_move_running("b", task.pid);
    cgroup_task_do(task, .faults = 3);

    const struct pmuc_count left = client_read(a, 0), entered = client_read(b, 0);

    assert_exact(a, 0, 120);
    assert_exact(b, 0, 3);
    cgroup_task_do(task, .faults = 50);
    cr_assert_eq(client_read_since(a, 0, &left).value, 0);
    cr_assert_eq(client_read_since(b, 0, &entered).value, 50);
    assert_status(client_read_since(b, 0, &entered), PMUC_EXACT);
    process_kill(task.pid);
}

static bool is_within_a_tenth(uint64_t value, uint64_t expected)
{
    return 10 * value >= 9 * expected && 10 * value <= 11 * expected;
}

static uint64_t scheduler_ns(const char *name)
{
    const char *stat = text_of_file(text("%s/cpu.stat", cgroup_directory(name)));

    return 1000 * strtoull(strstr(stat, "usage_usec ") + strlen("usage_usec "), NULL, 10);
}

/*
 * The scheduler's clock leaves out time that a hypervisor steals, which can spoil one round. A bug
 * would spoil every round: counting the sleeps would add 50%. A lease on the task cannot serve as
 * the reference, since it makes Linux 7.3 overstate the cgroup's time.
 */
CGROUP_TEST(cgroups, the_clock_agrees_with_the_schedulers)
{
    enum {
        ROUNDS = 15,
        ENOUGH = 5
    };
    unsigned agreed = 0;

    cgroup_start_broker(method, "");

    struct pmuc_lease *lease = lease_new("a", "task-clock", method);
    const struct puppet job = puppet_start();

    cgroup_move("a", job.pid);
    for (unsigned round = 0; round < ROUNDS && agreed < ENOUGH; round++) {
        const struct pmuc_count before = client_read(lease, 0);
        const uint64_t start = scheduler_ns("a");

        puppet_do(job, "child-burn 40");
        puppet_do(job, "nap 20");

        const struct pmuc_count count = client_read_since(lease, 0, &before);
        const uint64_t expected = scheduler_ns("a") - start;

        assert_status(count, PMUC_EXACT);
        cr_log_info("%" PRIu64 " ns in %" PRIu64 " enabled; the scheduler has %" PRIu64,
                    count.value, count.enabled_ns, expected);
        agreed += is_within_a_tenth(count.value, expected) &&
                  is_within_a_tenth(count.enabled_ns, expected);
    }
    cr_assert_eq(agreed, ENOUGH, "the clocks agreed in only %u rounds", agreed);
}

CGROUP_TEST(cgroups, each_cpu_has_its_row)
{
    cpu_set_t allowed;

    cgroup_start_broker(method, "");
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);

    struct pmuc_lease *lease = client_reserve(client_connect(), ON(cgroup_make("a")),
                                              .events = FAULTS, .flags = PMUC_PER_CPU);
    const struct cgroup_task task = cgroup_task_start("a");
    const size_t rows = pmuc_lease_rows(lease);

    assert_method(lease, method);
    cr_assert_eq(rows, (size_t)sysconf(_SC_NPROCESSORS_ONLN));
    for (size_t row = 0; row < rows; row++) {
        const int cpu = client_read(lease, row).cpu;

        if (!CPU_ISSET((size_t)cpu, &allowed))
            continue;
        cgroup_task_bind(task, cpu);
        cgroup_task_do(task, .faults = 10 + (unsigned)row);
        assert_exact(lease, row, 10 + row);
    }
}

CGROUP_TEST(cgroups, one_of_two_equal_leases_stops_starts_and_resets_alone)
{
    cgroup_start_broker(method, "");

    struct pmuc_lease *second = lease_new("a", FAULTS, method);
    struct pmuc_lease *lease = client_reserve(client_connect(), ON(cgroup_directory("a")),
                                              .events = FAULTS, .flags = PMUC_STOPPED);
    const struct cgroup_task task = cgroup_task_start("a");

    cgroup_task_do(task, .faults = 1);
    assert_ok(pmuc_start(lease));
    cgroup_task_do(task, .faults = 2);
    assert_ok(pmuc_stop(lease));
    cgroup_task_do(task, .faults = 4);
    assert_exact(lease, 0, 2);
    assert_ok(pmuc_start(lease));
    cgroup_task_do(task, .faults = 8);
    assert_exact(lease, 0, 10);
    assert_ok(pmuc_reset(lease));
    cgroup_task_do(task, .faults = 16);
    assert_exact(lease, 0, 16);
    assert_exact(second, 0, 31);
}

CGROUP_TEST(cgroups, removal_ends_the_lease_and_keeps_its_counts)
{
    cgroup_start_broker(method, "");

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = client_reserve(conn, ON(cgroup_make("a")), .events = FAULTS);

    cgroup_task_run_once("a", 40);
    assert_method(lease, method);
    cgroup_remove("a");
    client_await(lease, conn, PMUC_ENDED);
    cr_assert_eq(client_leases(conn), 0);
    assert_refused(client_ask(conn, ON(cgroup_path("a")), .events = FAULTS), -ENOENT, "no cgroup");

    cgroup_make("a");
    cgroup_task_run_once("a", 2);
    assert_exact(lease, 0, 40);
}

CGROUP_TEST(cgroups, a_family_lease_outlives_its_owner)
{
    struct pmuc_lease *lease;

    cgroup_start_broker(method, "");

    const uint64_t id = pmuc_lease_id(client_reserve(client_connect(), ON(cgroup_make("a")),
                                                     .events = FAULTS, .lifetime = PMUC_FAMILY));

    client_disconnect_all();
    cgroup_task_run_once("a", 40);
    cr_assert_str_eq(cgroup_lease_info(id).cgroup_method, method);
    cgroup_remove("a");

    struct pmuc_conn *conn = client_connect();

    cr_assert_eq(client_leases(conn), 0);
    assert_ok(pmuc_adopt(conn, id, &lease));
    assert_exact(lease, 0, 40);
}

CGROUP_TEST(cgroups, a_user_needs_to_own_it_or_have_a_rule)
{
    need_users();
    cgroup_start_broker(method, text("[rule monitor]\nusers = %d\nallow = any-cgroup\n", CAROL));

    const char *path = cgroup_make("a");

    cr_assert_eq(chown(cgroup_directory("a"), ALICE, ALICE), 0);
    cr_assert_eq(chown(cgroup_directory("a/cgroup.procs"), ALICE, ALICE), 0);

    struct pmuc_conn *alice = client_connect_as(ALICE);

    if (strcmp(method, "kernel") == 0) {
        assert_refused(client_ask(alice, ON(path), .events = FAULTS), -EACCES, "setuid programs");
        client_reserve(client_connect_as(CAROL), ON(path), .events = FAULTS);
        return;
    }

    struct pmuc_lease *owners = client_reserve(alice, ON(path), .events = FAULTS);
    struct pmuc_lease *monitors =
        client_reserve(client_connect_as(CAROL), ON(path), .events = FAULTS);

    assert_refused(client_ask(client_connect_as(BOB), ON(path), .events = FAULTS), -EACCES,
                   "any-cgroup");
    assert_returns(client_ask(alice, ON(cgroup_path("")), .events = FAULTS), -EACCES);
    cgroup_make("b");

    struct pmuc_lease *pattern =
        client_reserve(alice, ON(cgroup_path("")), .cgroup_pattern = "*", .events = FAULTS);

    cr_assert_eq(cgroup_lease_info(pmuc_lease_id(pattern)).cgroups, 1, "only hers may match");
    assert_method(owners, method);

    const struct cgroup_task hers = cgroup_task_start("b");

    cgroup_task_do(hers, .becomes = ALICE);
    process_await_sleep(hers.pid);
    cgroup_move("a", hers.pid);
    cgroup_task_do(hers, .faults = 6, .exits = true);
    assert_exact(owners, 0, 6);
    cgroup_task_run_once("a", 100);
    assert_exact(monitors, 0, 106);

    const struct pmuc_count count = client_read(owners, 0);

    cr_assert_eq(count.raw, 6, "root's task in her cgroup is not hers to count");
    assert_status(count, PMUC_PARTIAL);
}

SYSTEM_TEST(cgroups, each_takes_debug_registers_of_its_own)
{
    need_watchpoints();
    need_cgroups();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *a = client_reserve(conn, ON(cgroup_make("a")), .events = watchpoints(0, 2),
                                          .mode = PMUC_PINNED);
    struct pmuc_lease *b = client_reserve(conn, ON(cgroup_make("b")), .events = watchpoints(0, 2),
                                          .mode = PMUC_PINNED);
    const struct puppet job = puppet_start();

    assert_method(a, "kernel");
    assert_returns(
        client_ask(conn, ON(cgroup_make("c")), .events = watchpoints(0, 1), .mode = PMUC_PINNED),
        -EBUSY);
    puppet_do(job, "hit 1 1");
    cgroup_move("a", job.pid);
    puppet_do(job, "hit 1 20");
    cgroup_move("b", job.pid);
    puppet_do(job, "hit 1 300");
    assert_exact(a, 1, 20);
    assert_exact(b, 1, 300);
}
